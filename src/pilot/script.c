/* Running page.js. Values go to it as arguments, never as source. A page's process may be
 * subverted, so what comes back is not trusted. */
#include "pilot/pilot.h"

extern const char pilot_page_script[];

void script_install(struct pilot *pilot, const char *link)
{
    cdp_post(&pilot->cdp, link, "Page.addScriptToEvaluateOnNewDocument", "{ss ss sb}", "source",
             pilot_page_script, "worldName", SCRIPT_WORLD, "runImmediately", true);
}

/* The member of Runtime.callFunctionOn that says where it runs. */
static int find_receiver(struct task *task, const struct element *on, json_t **out)
{
    auto_json json_t *world = NULL;
    int r = cdp_call(task, &world, on->frame.link, "Page.createIsolatedWorld", "{ss ss}", "frameId",
                     on->frame.id, "worldName", SCRIPT_WORLD);
    if (r < 0 || !on->node) {
        *out = take_ptr(&world);
        return r;
    }
    auto_json json_t *found = NULL;
    r = cdp_call(task, &found, on->frame.link, "DOM.resolveNode", "{sI sO}", "backendNodeId",
                 (json_int_t)on->node, "executionContextId",
                 get_member(world, "executionContextId"));
    *out = json_incref(get_member(found, "object"));
    return r;
}

int script_call(struct task *task, const struct element *on, const char *function,
                const char *argument, json_t **out)
{
    auto_json json_t *receiver = NULL;
    int r = find_receiver(task, on, &receiver);
    if (r < 0)
        return r;
    const char *key = on->node ? "objectId" : "executionContextId";
    auto_json json_t *called = NULL;
    /* The script comes along, since a frame's first, empty document has not run it. */
    r = cdp_call(task, &called, on->frame.link, "Runtime.callFunctionOn",
                 "{sO ss++ s[{ss} {ss?}] sb sb}", key, get_member(receiver, key),
                 "functionDeclaration", "function (name, argument) {\n", pilot_page_script,
                 "return globalThis[Symbol.for('pilot')][name](this, argument) }", "arguments",
                 "value", function, "value", argument, "returnByValue", true, "awaitPromise", true);
    if (on->node)
        cdp_post(&task->pilot->cdp, on->frame.link, "Runtime.releaseObject", "{sO}", key,
                 get_member(receiver, key));
    if (r == 0 && get_member(called, "exceptionDetails"))
        return error_typed(&task->err, -EPROTO, "internal", "the page failed at %s", function);
    if (r == 0 && out)
        *out = json_incref(get_member(get_member(called, "result"), "value"));
    return r;
}
