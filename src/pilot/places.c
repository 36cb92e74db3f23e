/* Where in the viewport an action goes. The boxes come from the page's process. */
#include <stdio.h>

#include "pilot/input.h"

struct box {
    double left, top, right, bottom;
};

static const json_t *prefixed(const json_t *args, const char *prefix, const char *key)
{
    char name[16];
    snprintf(name, sizeof(name), "%s%s", prefix, key);
    return get_member(args, name);
}

bool place_is_given(const json_t *args, const char *prefix)
{
    return prefixed(args, prefix, "ref") || prefixed(args, prefix, "x") ||
           prefixed(args, prefix, "y");
}

int place_await_drawing(struct task *task)
{
    int r = script_call(task, &(struct element){ task->tab->main }, "nextFrame", NULL, NULL);
    return r == -EPROTO ? 0 : r;
}

static struct box box_around(const json_t *quad)
{
    struct box box = { 1e9, 1e9, -1e9, -1e9 };
    for (size_t i = 0; i < 8; i += 2) {
        double x = json_number_value(json_array_get(quad, i));
        double y = json_number_value(json_array_get(quad, i + 1));
        box = (struct box){ LESSER(box.left, x), LESSER(box.top, y), GREATER(box.right, x),
                            GREATER(box.bottom, y) };
    }
    return box;
}

static struct box overlap(struct box a, struct box b)
{
    return (struct box){ GREATER(a.left, b.left), GREATER(a.top, b.top), LESSER(a.right, b.right),
                         LESSER(a.bottom, b.bottom) };
}

static struct box moved(struct box box, struct point by)
{
    return (struct box){ box.left + by.x, box.top + by.y, box.right + by.x, box.bottom + by.y };
}

/* A process gives boxes from the corner of its own topmost frame. This finds that corner, and how
 * much of the frame shows. */
static int find_window(struct task *task, struct frame frame, struct point *corner,
                       struct box *visible)
{
    for (const struct frame *above = NULL; (above = frame_find(task->tab, frame.parent));) {
        struct frame child = frame;
        frame = *above;
        if (text_equal(child.link, frame.link))
            continue;
        auto_json json_t *owner = NULL;
        auto_json json_t *model = NULL;
        int r =
            cdp_call(task, &owner, frame.link, "DOM.getFrameOwner", "{ss}", "frameId", child.id);
        if (r == 0)
            r = cdp_call(task, &model, frame.link, "DOM.getBoxModel", "{sO}", "backendNodeId",
                         get_member(owner, "backendNodeId"));
        if (r < 0)
            return r;
        struct box content = box_around(get_member(get_member(model, "model"), "content"));
        *visible = overlap(moved(*visible, (struct point){ content.left, content.top }), content);
        *corner = (struct point){ corner->x + content.left, corner->y + content.top };
    }
    *visible = overlap(*visible, (struct box){ 0, 0, task->pilot->width, task->pilot->height });
    return 0;
}

static int find_element(struct task *task, const char *name, struct point *out)
{
    struct element element;
    int r = reference_resolve(task, name, &element);
    if (r < 0)
        return r;
    const char *link = element.frame.link;
    r = cdp_call(task, NULL, link, "DOM.scrollIntoViewIfNeeded", "{sI}", "backendNodeId",
                 (json_int_t)element.node);
    if (r == -EPROTO && !strstr(task->err.message, "layout object"))
        return reference_stale(task, name);
    /* Chromium picks the process for an event by what it last drew. */
    if (r == 0 && !text_equal(link, task->tab->main.link))
        r = script_call(task, &(struct element){ element.frame }, "nextFrame", NULL, NULL);
    if (r == 0 && !text_equal(link, task->tab->main.link))
        r = place_await_drawing(task);
    auto_json json_t *found = NULL;
    if (r == 0)
        r = cdp_call(task, &found, link, "DOM.getContentQuads", "{sI}", "backendNodeId",
                     (json_int_t)element.node);
    struct point corner = { 0 };
    struct box visible = { 0, 0, 1e9, 1e9 };
    if (r == 0)
        r = find_window(task, element.frame, &corner, &visible);
    if (r < 0 && r != -EPROTO)
        return r;
    const json_t *quads = r == 0 ? get_member(found, "quads") : NULL;
    for (size_t i = 0; i < json_array_size(quads); i++) {
        struct box box = overlap(moved(box_around(json_array_get(quads, i)), corner), visible);
        if (box.right > box.left && box.bottom > box.top) {
            *out = (struct point){ (box.left + box.right) / 2, (box.top + box.bottom) / 2 };
            return 0;
        }
    }
    return task_invalid(task, "%s is not visible; for an option, use the action 'select'", name);
}

int place_find(struct task *task, const json_t *args, const char *prefix, struct point *out)
{
    const char *name = json_string_value(prefixed(args, prefix, "ref"));
    const json_t *x = prefixed(args, prefix, "x"), *y = prefixed(args, prefix, "y");
    if (name ? x || y : !json_is_number(x) || !json_is_number(y))
        return task_invalid(task, "give either %sref, or %sx and %sy", prefix, prefix, prefix);
    if (name)
        return find_element(task, name, out);
    const struct pilot *pilot = task->pilot;
    struct point at = { json_number_value(x), json_number_value(y) };
    if (at.x < 0 || at.y < 0 || at.x >= pilot->width || at.y >= pilot->height)
        return task_invalid(task, "%g, %g is outside the viewport, which is %d by %d", at.x, at.y,
                            pilot->width, pilot->height);
    *out = at;
    return 0;
}
