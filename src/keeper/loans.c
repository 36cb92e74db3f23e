/* Lending the sandbox's disk to the host's side, for a snapshot or a review. A loan lasts as long
 * as its connection, so a borrower that dies leaves nothing frozen. */
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "keeper/keeper.h"
#include "model/home.h"
#include "wire/rights.h"

static int freeze_for(struct client *client, const json_t *args, struct cloche_error *err)
{
    struct keeper *keeper = client->keeper;
    const char *freeze = get_text(args, "freeze");
    if (!freeze || keeper->dormant)
        return 0;
    if (cgroup_check_freezer(&keeper->isolation.cgroup, err) < 0)
        return text_equal(freeze, "if-possible")
                   ? 0
                   : error_say(err, -EOPNOTSUPP,
                               "the sandbox has no cgroup, so it cannot be held still for a "
                               "snapshot; stop it first, or see 'cloche doctor'");
    client->freezes = true;
    keeper->freezers++;
    int r = lifecycle_settle_freezer(keeper, keeper->state == STATE_PAUSED, err);
    if (r < 0)
        loan_end(client);
    return r;
}

/* As the sandbox sees it. It is a mount point in the root, which nothing inside can replace. */
static int open_workspace(const struct keeper *keeper)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/root%s" DEFAULT_WORKDIR, keeper->isolation.init_pid,
             keeper->kind == KIND_VM ? MACHINE_ROOT : "");
    return keeper->spec.workspace ? or_errno(open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC)) : -1;
}

int loan_begin(struct client *client, const json_t *args, struct cloche_error *err)
{
    struct keeper *keeper = client->keeper;
    const struct isolation *isolation = &keeper->isolation;
    struct id_pair traded =
        isolation->ids.mode == IDS_SUBORDINATE ? isolation->ids.caller : (struct id_pair){ 0, 0 };
    auto_json json_t *terms = json_pack(
        "{s:O,s:i,s:i,s:i,s:i}", "image", keeper->image, "uid", (int)isolation->user.uid, "gid",
        (int)isolation->user.gid, "traded_uid", (int)traded.uid, "traded_gid", (int)traded.gid);
    auto_close int disk_fd = terms ? disk_lend(&isolation->disk, keeper->folder_fd) : -ENOMEM;
    auto_close int workspace_fd = open_workspace(keeper);
    if (disk_fd < 0)
        return error_set(err, disk_fd, "open the sandbox's disk");
    int r = freeze_for(client, args, err);
    if (r == 0 && keeper->kind == KIND_VM && get_text(args, "memory_lease")) {
        json_t *memory = NULL;
        r = machine_lend_memory(keeper, get_text(args, "memory_lease"), &memory, err);
        if (r == 0 && set_member(terms, "memory", memory) < 0)
            r = error_oom(err);
    }
    if (r < 0) {
        loan_end(client);
        return r;
    }
    BEST_EFFORT(rights_send(client->channel.fd, 0, (int[]){ disk_fd, workspace_fd },
                            workspace_fd < 0 ? 1 : 2));
    BEST_EFFORT(rpc_send_json(&client->channel, RPC_ITEM, terms));
    client->role = CLIENT_BORROWING;
    if (keeper->dormant)
        keeper->deadlines.idle_ms = 1;
    return 0;
}

void loan_end(struct client *client)
{
    struct keeper *keeper = client->keeper;
    struct cloche_error error;
    if (!client->freezes)
        return;
    client->freezes = false;
    keeper->freezers--;
    if (keeper->state < STATE_STOPPING &&
        lifecycle_settle_freezer(keeper, keeper->state == STATE_PAUSED, &error) < 0)
        log_say(keeper, LEVEL_ERROR, "%s", error.message);
}

void loans_recall(struct keeper *keeper)
{
    struct client *client = NULL;
    LIST_FOREACH(client, &keeper->clients, link) {
        if (client->role == CLIENT_BORROWING) {
            client_reply(client, NULL);
            loan_end(client);
        }
    }
}

bool workspace_is_untouched(const struct keeper *keeper)
{
    auto_close int disk_fd = disk_lend(&keeper->isolation.disk, keeper->folder_fd);
    auto_dir DIR *upper = dir_list(disk_fd, PART_WORKSPACE);
    return upper && !dir_next(upper);
}
