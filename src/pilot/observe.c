/* observe: a picture and a tree of one tab. All is asked for at once, so the parts overlap. */
#include "pilot/pilot.h"
#include "pilot/tree.h"

enum {
    MAX_TREE_FRAMES = 32,
    FRAME_PATIENCE_MS = 2000, /* an advertisement that hangs must not hide the page */
    PICTURE_PATIENCE_MS = 3000,
    JPEG_QUALITY = 80,
    MAX_ATTEMPTS = 5,
};

struct survey {
    struct task *task;
    size_t count;
    struct tree_frame frames[MAX_TREE_FRAMES];
    struct {
        char id[CDP_ID_SIZE];
        int64_t document;
        struct call nodes, owner;
    } asked[MAX_TREE_FRAMES];
};

static void survey_clear(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        cdp_forget(&survey->asked[i].nodes);
        cdp_forget(&survey->asked[i].owner);
    }
}

static void ask_for_nodes(struct survey *survey)
{
    struct cdp *cdp = &survey->task->pilot->cdp;
    const struct tab *tab = survey->task->tab;
    const struct frame *frame = NULL;
    TAILQ_FOREACH(frame, &tab->frames, entry) {
        if (survey->count == MAX_TREE_FRAMES)
            break;
        size_t at = survey->count++;
        KEEP(survey->asked[at].id, frame->id);
        survey->asked[at].document = frame->document;
        cdp_send(cdp, &survey->asked[at].nodes, frame->link, "Accessibility.getFullAXTree", "{ss}",
                 "frameId", frame->id);
        for (size_t i = 0; i < at; i++)
            if (text_equal(survey->asked[i].id, frame->parent))
                survey->frames[at].parent = i;
        const struct frame *parent = frame_find(tab, frame->parent);
        if (parent)
            cdp_send(cdp, &survey->asked[at].owner, parent->link, "DOM.getFrameOwner", "{ss}",
                     "frameId", frame->id);
    }
}

static int64_t refer(void *context, size_t frame, int64_t node)
{
    const struct survey *survey = context;
    return reference_for(survey->task, survey->asked[frame].document, node);
}

static int add_tree(struct survey *survey, json_t *result)
{
    struct task *task = survey->task;
    int r = cdp_await(task, &survey->asked[0].nodes, NO_DEADLINE);
    if (r < 0 && r != -EMSGSIZE)
        return r;
    int64_t patience = deadline_after(FRAME_PATIENCE_MS);
    for (size_t i = 0; i < survey->count; i++) {
        const struct call *nodes = &survey->asked[i].nodes, *owner = &survey->asked[i].owner;
        r = patiently(task_until(task, !nodes->pending && !owner->pending, patience));
        if (r < 0)
            return r;
        survey->frames[i].nodes = get_member(cdp_result(nodes), "nodes");
        survey->frames[i].owner = get_integer(cdp_result(owner), "backendNodeId", 0);
    }
    auto_buffer struct buffer text = { 0 };
    tree_render(
        &(struct tree_source){ survey->frames, survey->count, refer, survey, task->tab->masked },
        PILOT_MAX_TREE_BYTES, &text);
    return !buffer_text(&text) || set_text(result, "tree", (char *)text.data) < 0 ? task_oom(task)
                                                                                  : 0;
}

static json_t *describe_viewport(const struct pilot *pilot, const json_t *metrics)
{
    const json_t *view = get_member(metrics, "cssLayoutViewport");
    return json_pack("{si si sI sI}", "width", pilot->width, "height", pilot->height, "scroll_x",
                     (json_int_t)get_integer(view, "pageX", 0), "scroll_y",
                     (json_int_t)get_integer(view, "pageY", 0));
}

static int add_picture(struct task *task, struct call *picture, const char *format, json_t *result)
{
    /* One that was asked of a document which has gone since may never come. */
    int64_t document = task->tab->main.document;
    int r =
        task_until(task, !picture->pending || task->tab->main.document != document, NO_DEADLINE);
    if (r == 0)
        r = cdp_await(task, picture, deadline_after(PICTURE_PATIENCE_MS));
    if (r == -ETIME)
        return error_typed(&task->err, -EPROTO, "timeout", "the page keeps navigating");
    if (r < 0)
        return r;
    json_t *screenshot = json_pack("{ss sO si si}", "format", format, "base64",
                                   get_member(cdp_result(picture), "data"), "width",
                                   task->pilot->width, "height", task->pilot->height);
    return set_member(result, "screenshot", screenshot) < 0 ? task_oom(task) : 0;
}

static int look(struct task *task, const char *format, bool with_tree, json_t *result)
{
    struct cdp *cdp = &task->pilot->cdp;
    const char *link = task->tab->main.link;
    auto_call struct call picture = { 0 };
    auto_call struct call metrics = { 0 };
    AUTO(survey_clear) struct survey survey = { task };
    /* The feature CDPScreenshotNewSurface is no quicker, and with it this crashes the browser if
     * the tab has just crashed. */
    if (format)
        cdp_send(cdp, &picture, link, "Page.captureScreenshot", "{ss si sb}", "format", format,
                 "quality", JPEG_QUALITY, "optimizeForSpeed", true);
    cdp_send(cdp, &metrics, link, "Page.getLayoutMetrics", "{}");
    if (with_tree)
        ask_for_nodes(&survey);
    int r = with_tree ? add_tree(&survey, result) : 0;
    if (r == 0)
        r = cdp_await(task, &metrics, NO_DEADLINE);
    if (r == 0 && format)
        r = add_picture(task, &picture, format, result);
    if (r == 0 &&
        set_member(result, "viewport", describe_viewport(task->pilot, cdp_result(&metrics))) < 0)
        return task_oom(task);
    return r;
}

OPERATION(observe_tab)
{
    const char *format = get_text(args, "screenshot");
    if (format && text_index((const char *[]){ "png", "jpeg", "none", NULL }, format) < 0)
        return task_invalid(task, "screenshot must be png, jpeg or none");
    format = !format ? "png" : text_equal(format, "none") ? NULL : format;
    if (json_object_update_new(result, json_pack("{sn sn so}", "screenshot", "tree", "viewport",
                                                 describe_viewport(task->pilot, NULL))) < 0)
        return task_oom(task);

    int r = tab_enter(task, args);
    /* A page that navigates meanwhile refuses, or gives the parts of two documents. */
    for (int attempt = 0; r == 0 || (r == -EPROTO && attempt < MAX_ATTEMPTS); attempt++) {
        int64_t document = task->tab->main.document;
        r = look(task, format, !json_is_false(get_member(args, "tree")), result);
        if (r == 0 && (task->tab->main.document == document || attempt >= MAX_ATTEMPTS))
            break;
    }
    /* A page that shows a dialog can neither draw nor answer. */
    if (r == 0 || error_is(&task->err, "dialog_open"))
        r = target_refresh(task, task->tab);
    if (r < 0)
        return r;
    const struct tab *tab = task->tab;
    json_t *about = json_pack("{ss ss ss sO?}", "tab", tab->id, "url", tab->url, "title",
                              tab->title, "dialog", tab->dialog);
    return json_object_update_new(result, about) < 0 ? task_oom(task) : 0;
}
