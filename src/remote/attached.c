/* Sandboxes that are not detached. A server's all are, so it falls to us to end them with the
 * caller. */
#include "base/text.h"
#include "remote/remote.h"

bool attached_wanted(struct task *task)
{
    const struct operation *operation = task->operation;
    if (!schema_find(operation->fields, "detached") || get_flag(task->args, "detached"))
        return false;
    if (!text_equal(operation->name, "sandbox.start"))
        return true;
    /* One that is live already stays whose it was. */
    struct cloche_error ignored;
    auto_json json_t *before = NULL;
    return line_call(task->line, task->cancel_fd, "sandbox.get",
                     json_pack("{s:O}", "sandbox", get_member(task->args, "sandbox")), &before,
                     &ignored) == 0 &&
           text_has_word("stopped crashed failed", " ", get_text(before, "state"));
}

/* A start by somebody else changes started_at, and makes it theirs. */
static void review_one(struct task *task, bool wanted, json_t *sandbox)
{
    json_t *attached = task->line->attached;
    const char *id = get_text(sandbox, "id");
    if (!id)
        return;
    if (wanted)
        set_text(attached, id, get_text(sandbox, "started_at"));
    json_t *started = json_object_get(attached, id);
    if (!started)
        return;
    if (text_equal(task->operation->name, "sandbox.detach") ||
        text_equal(get_text(sandbox, "state"), "removed") ||
        (json_is_string(started) && !json_equal(started, get_member(sandbox, "started_at"))))
        json_object_del(attached, id);
    else
        set_member(sandbox, "detached", json_false());
}

void attached_review(struct task *task, bool wanted, json_t *result)
{
    if (!text_after(task->operation->result, "Sandbox"))
        return;
    const json_t *items = get_member(result, "items");
    pthread_mutex_lock(&task->line->mutex);
    review_one(task, wanted, result);
    for (size_t i = 0; i < json_array_size(items); i++)
        review_one(task, wanted, json_array_get(items, i));
    pthread_mutex_unlock(&task->line->mutex);
}

static void remove_one(struct task *task, const json_t *sandbox)
{
    struct cloche_error ignored;
    if (get_text(sandbox, "id"))
        BEST_EFFORT(
            line_call(task->line, -1, "sandbox.remove",
                      json_pack("{s:s,s:b}", "sandbox", get_text(sandbox, "id"), "force", true),
                      NULL, &ignored));
}

void attached_take_back(struct task *task, const json_t *result)
{
    if (!task->operation->creates || !text_after(task->operation->result, "Sandbox"))
        return;
    const json_t *items = get_member(result, "items");
    remove_one(task, result);
    for (size_t i = 0; i < json_array_size(items); i++)
        remove_one(task, json_array_get(items, i));
}

void attached_kill_all(struct line *line)
{
    pthread_mutex_lock(&line->mutex);
    auto_json json_t *all = json_deep_copy(line->attached);
    pthread_mutex_unlock(&line->mutex);
    const char *id = NULL;
    json_t *started = NULL;
    json_object_foreach(all, id, started) {
        struct cloche_error error;
        auto_json json_t *key = json_pack("{s:s}", "sandbox", id);
        auto_json json_t *sandbox = NULL;
        int r = line_call(line, -1, "sandbox.get", json_incref(key), &sandbox, &error);
        if (r == -EHOSTUNREACH)
            return;
        if (r == 0 &&
            (json_is_null(started) || json_equal(started, get_member(sandbox, "started_at"))))
            BEST_EFFORT(line_call(line, -1, "sandbox.kill", json_incref(key), NULL, &error));
    }
}
