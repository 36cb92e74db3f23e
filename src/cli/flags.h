/* The groups of flags that verbs are made of. */
#pragma once

#include "cli/cli.h"

extern const struct option spec_flags[], network_flags[], identity_flags[], setting_flags[],
    process_flags[], command_flags[], run_flags[], create_flags[], exec_flags[], shell_flags[],
    attach_flags[], signal_flags[], selection_flags[], no_wait_flags[], grace_flags[],
    force_flags[], timeout_flags[], ls_flags[], update_flags[], logs_flags[], metrics_flags[],
    access_flags[], range_flags[], write_flags[], attribute_flags[], parents_flags[],
    recursive_flags[], listing_flags[], stat_flags[], missing_ok_flags[], keep_flags[],
    catalog_flags[], image_rm_flags[], export_flags[], label_flags[], snapshot_flags[],
    fork_flags[], review_flags[], diff_flags[], apply_flags[], doctor_flags[], pause_flags[],
    memory_flags[], disk_only_flags[], vm_setup_flags[], mock_calls_flags[], mock_event_flags[],
    count_flags[], await_flags[], ttl_flags[], cursor_flags[], realm_flags[], key_flags[],
    quota_flags[], mcp_flags[], context_flags[], code_flags[], serve_flags[], build_flags[];
extern const struct option secret_flags[], keep_value_flags[];
