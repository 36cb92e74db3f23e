/* The two controls whose own windows are out of a tab's reach: a select, and a file input. */
#include <limits.h>
#include <sys/stat.h>

#include "base/path.h"
#include "pilot/input.h"

enum { CHOOSER_PATIENCE_MS = 2000 };

int form_select(struct task *task, const json_t *args)
{
    const char *name = get_text(args, "ref"), *value = get_text(args, "value");
    if (!name || !value)
        return task_invalid(task, "give the ref of a select, and an option's value or label");
    struct element element;
    auto_json json_t *said = NULL;
    int r = reference_ask(task, name, "approachOption", value, &element, &said);
    const char *state = json_string_value(said);
    if (r < 0 || text_equal(state, "chosen"))
        return r;
    if (text_equal(state, "other"))
        return task_invalid(task, "%s is not a select; click it, and then its option", name);
    if (text_equal(state, "disabled"))
        return task_invalid(task, "%s is disabled", name);
    if (text_equal(state, "missing"))
        return task_invalid(task, "%s has no option '%.100s' that can be chosen", name, value);
    unsigned starts = task->tab->starts;
    if (text_equal(state, "near"))
        r = keyboard_press(task, "ArrowDown");
    if (r == 0 && task->tab->starts == starts)
        r = script_call(task, &element, "ensureOption", NULL, NULL);
    return r == -EPROTO ? 0 : r;
}

/* The page can read whatever it is given, and the profile lies next door. */
static int check_paths(struct task *task, const json_t *paths)
{
    if (json_array_size(paths) == 0 || json_array_size(paths) > PILOT_MAX_ATTACHMENTS)
        return task_invalid(task, "give 1 to %d files to attach", PILOT_MAX_ATTACHMENTS);
    size_t i = 0;
    const json_t *each = NULL;
    json_array_foreach(paths, i, each) {
        const char *path = json_string_value(each);
        char real[PATH_MAX];
        struct stat about;
        if (!path || !realpath(path, real) || !text_equal(path, real) ||
            !path_below(real, PILOT_ATTACH) || stat(real, &about) < 0 || !S_ISREG(about.st_mode))
            return task_invalid(task, "file %zu is not one that was put there to attach", i + 1);
    }
    return 0;
}

static int give_files(struct task *task, const char *link, int64_t node, const json_t *paths)
{
    return cdp_call(task, NULL, link, "DOM.setFileInputFiles", "{sI sO}", "backendNodeId",
                    (json_int_t)node, "files", paths);
}

/* Most sites hide their input behind a button that opens it. */
static int attach_by_click(struct task *task, const json_t *args, const json_t *paths)
{
    const struct tab *tab = task->tab;
    unsigned choosers = tab->choosers;
    struct pointer pointer = { 0 };
    int r = place_find(task, args, "", &pointer.at);
    if (r == 0)
        r = pointer_click(task, &pointer, BUTTON_LEFT, 1);
    if (r == 0)
        r = task_until(task, tab->choosers != choosers, deadline_after(CHOOSER_PATIENCE_MS));
    if (r == -ETIME || (r == 0 && !tab->chooser_node))
        return task_invalid(task, "that is no file input, and a click on it opened none");
    if (r == 0 && !tab->chooser_takes_many && json_array_size(paths) > 1)
        return task_invalid(task, "that input takes only one file");
    return r < 0 ? r : give_files(task, tab->chooser_link, tab->chooser_node, paths);
}

int form_attach(struct task *task, const json_t *args)
{
    const json_t *paths = get_member(args, "paths");
    const char *name = get_text(args, "ref");
    struct element element = { 0 };
    auto_json json_t *said = NULL;
    int r = check_paths(task, paths);
    if (r == 0 && name)
        r = reference_ask(task, name, "kind", NULL, &element, &said);
    if (r < 0)
        return r;
    const char *kind = json_string_value(said);
    if (text_equal(kind, "file") && json_array_size(paths) > 1)
        return task_invalid(task, "that input takes only one file");
    if (text_equal(kind, "file") || text_equal(kind, "files"))
        return give_files(task, element.frame.link, element.node, paths);
    return attach_by_click(task, args, paths);
}
