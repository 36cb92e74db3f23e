/* What computers can do here. */
#include "computer/internal.h"
#include "computer/resident.h"

const char *const browser_actions[] = { "click",  "double_click", "right_click", "move",   "drag",
                                        "scroll", "type",         "key",         "select", "wait",
                                        "attach", "dialog",       NULL };

json_t *computer_missing_packages(void)
{
    static const struct {
        const char *package;
        const char *programs[2];
    } needs[] = { { "chromium", { "/usr/lib/chromium/chromium", "/usr/bin/chromium" } },
                  { "xvfb", { "/usr/bin/Xvfb", "/usr/bin/Xvnc" } } };
    json_t *missing = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
        if (access(needs[i].programs[0], X_OK) < 0 && access(needs[i].programs[1], X_OK) < 0)
            add_item(missing, json_string(needs[i].package));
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
