/* What computers can do here. */
#include "computer/internal.h"
#include "computer/resident.h"
#include "rpc/pilot.h"

const char *const browser_actions[] = { "click",  "double_click", "right_click", "move",   "drag",
                                        "scroll", "type",         "key",         "select", "wait",
                                        "attach", "dialog",       NULL };

json_t *computer_missing_packages(void)
{
    json_t *missing = json_array();
    if (!chromium_program())
        add_item(missing, json_string("chromium"));
    if (!display_program())
        add_item(missing, json_string("xvfb"));
    return missing;
}

MANAGER_TASK(task_computer_capabilities)
{
    auto_json json_t *missing = computer_missing_packages();
    json_t *actions = json_array();
    for (const char *const *action = browser_actions; *action; action++)
        add_item(actions, json_string(*action));
    bool allowed = !call->principal || call->principal->service->grants.host_image;
    const struct resident *resident = call->principal ? call->principal->service->resident : NULL;
    *out = json_pack("{s:s,s:o,s:[s,s],s:[s,s,s],s:b,s:s?,s:{s:b,s:b,s:O}}", "browser", "chromium",
                     "actions", actions, "screenshots", "png", "jpeg", "saves", "cookies",
                     "local_storage", "passkeys", "handoff", call->principal != NULL, "model",
                     resident ? resident->model : NULL, "host_image", "usable",
                     allowed && json_array_size(missing) == 0, "allowed", allowed,
                     "missing_packages", missing);
    return *out ? 0 : error_oom(err);
}
