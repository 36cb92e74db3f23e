/* What the manager does with images, snapshots, volumes, workspaces, ports, keys, quotas and
 * leases. Each takes the checked arguments of the operation of that name, and its sandbox's record
 * if it has one. */
#pragma once

#include "manager/manager.h"

#define MANAGER_TASK(name)                                                           \
    int name(const struct call *call, __attribute__((unused)) struct record *record, \
             __attribute__((unused)) const json_t *args, json_t **out, struct cloche_error *err)

MANAGER_TASK(task_image_pull);
MANAGER_TASK(task_image_import);
MANAGER_TASK(task_image_list);
MANAGER_TASK(task_image_get);
MANAGER_TASK(task_image_remove);
MANAGER_TASK(task_image_prune);
MANAGER_TASK(task_image_export);

MANAGER_TASK(task_volume_create);
MANAGER_TASK(task_volume_list);
MANAGER_TASK(task_volume_get);
MANAGER_TASK(task_volume_remove);
/* Starts the file operation verb on the volume whose name or id is key. */
MUST_CHECK int volume_open_files(const struct call *call, const char *key, const char *verb,
                                 bool reading, const json_t *given, struct stream **out,
                                 struct cloche_error *err);

MANAGER_TASK(task_snapshot_create);
MANAGER_TASK(task_snapshot_list);
MANAGER_TASK(task_snapshot_get);
MANAGER_TASK(task_snapshot_remove);
MANAGER_TASK(task_snapshot_export);
MANAGER_TASK(task_snapshot_import);
MANAGER_TASK(task_rollback);
MANAGER_TASK(task_fork);

MANAGER_TASK(task_template_reserve);
MANAGER_TASK(task_template_status);
MANAGER_TASK(task_template_list);
MANAGER_TASK(task_template_get);
MANAGER_TASK(task_template_remove);
MANAGER_TASK(task_template_tag);
MANAGER_TASK(task_template_untag);
MANAGER_TASK(task_template_archive);

MANAGER_TASK(task_provider_list);
MANAGER_TASK(task_vm_setup);

MANAGER_TASK(task_url);

MANAGER_TASK(task_key_create);
MANAGER_TASK(task_key_list);
MANAGER_TASK(task_key_remove);
MANAGER_TASK(task_token_create);
MANAGER_TASK(task_quota_get);
MANAGER_TASK(task_quota_set);

MANAGER_TASK(task_secret_create);
MANAGER_TASK(task_secret_list);
MANAGER_TASK(task_secret_get);
MANAGER_TASK(task_secret_update);
MANAGER_TASK(task_secret_remove);

MANAGER_TASK(task_lease_create);
MANAGER_TASK(task_lease_list);
MANAGER_TASK(task_lease_get);
MANAGER_TASK(task_lease_renew);
MANAGER_TASK(task_lease_remove);

MANAGER_TASK(task_diff);
MANAGER_TASK(task_apply);

/* Ends a run that was made provisional. Returns 1 if its workspace has changed, and it is kept. */
MUST_CHECK int manager_settle_run(const struct call *call, struct record *record,
                                  struct cloche_error *err);
