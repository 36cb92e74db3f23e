/* What the keeper must know of the image before the sandbox is built. The image is hostile. */
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "image/image.h"
#include "isolation/plan.h"
#include "layers/copy.h"
#include "model/secrets.h"

#define DRAFT "traded-layer"

static bool has_entry(const struct folder *top, const char *name)
{
    struct node node;
    return folder_find(top, name, &node) == 0 && node.exists;
}

static int open_root(const struct plan *plan, struct view *view, struct cloche_error *err)
{
    auto_close int home_fd = plan->layer_count ? dir_open(AT_FDCWD, plan->home) : -1;
    int r = view_add_layers(view, home_fd, plan->image, PART_ROOT, 0, SIZE_MAX, err);
    if (r < 0)
        return error_wrap(err, r, "the image is damaged or has just been removed");
    return plan->base ? view_add(view, AT_FDCWD, plan->base, false, err) : 0;
}

static void read_authorities(struct plan *plan, const struct view *view)
{
    for (size_t i = 0; plan->image_authorities.size == 0 && usual_bundles[i]; i++) {
        auto_close int fd = view_open_file(view, usual_bundles[i]);
        char real[PATH_MAX] = "";
        ssize_t length = fd < 0 ? -1 : readlink(fd_path(fd, "").text, real, sizeof(real) - 1);
        if (length < 0 || read_all(fd, MAX_CA_BUNDLE_BYTES, &plan->image_authorities) < 0)
            plan->image_authorities.size = 0;
        plan->has_usual_bundle =
            i == 0 && plan->image_authorities.size > 0 &&
            text_equal(real + length - LESSER((size_t)length, strlen(USUAL_BUNDLE)), USUAL_BUNDLE);
    }
}

int layers_inspect(struct plan *plan, struct cloche_error *err)
{
    auto_view struct view view = { .by_root = geteuid() == 0 };
    auto_folder struct folder top = { 0 };
    int r = open_root(plan, &view, err);
    if (r < 0)
        return r;
    r = folder_top(&view, 0, &top);
    if (r < 0)
        return error_set(err, r, "read the image");
    plan->has_workspace = !plan->spec->workspace && has_entry(&top, path_last(DEFAULT_WORKDIR));
    plan->has_root_home = has_entry(&top, "root");
    if (spec_intercepts(plan->spec->json))
        read_authorities(plan, &view);
    if (!*plan->spec->user)
        return 0;
    AUTO(accounts_clear) struct accounts accounts = { 0 };
    accounts_read_take(view_open_file(&view, "/etc/passwd"), &accounts.passwd);
    accounts_read_take(view_open_file(&view, "/etc/group"), &accounts.group);
    if (plan->spec->add_user)
        accounts_add(&accounts, plan->spec->user);
    struct account account;
    r = accounts_find(&accounts, plan->spec->user, &account, err);
    if (r == 0)
        plan->user = (struct id_pair){ account.uid, account.gid };
    return r;
}

static int copy_traded(const struct plan *plan, int layer_fd, const char *part,
                       struct cloche_error *err)
{
    auto_view struct view view = { .verbatim = true };
    int r = view_add(&view, layer_fd, part, true, err);
    struct copy copy = {
        &view, 1, { plan->ids->caller }, .keeps_marks = true, .quota = &(struct quota){ 0 }
    };
    char path[64];
    snprintf(path, sizeof(path), DRAFT "/%s", part);
    return r < 0 || view.count == 0 ? r : copy_changes(&copy, AT_FDCWD, path, err);
}

static int make_traded(const struct plan *plan, const char *path, struct cloche_error *err)
{
    /* One copies, and the others wait for it. */
    auto_close int layer_fd = dir_lock(AT_FDCWD, path, LOCK_EX);
    if (layer_fd < 0 || faccessat(layer_fd, plan->variant, F_OK, 0) == 0)
        return layer_fd < 0 ? error_set(err, layer_fd, "open %s", path) : 0;
    int r = tree_remove(AT_FDCWD, DRAFT);
    if (r < 0 || (r = dir_make(AT_FDCWD, DRAFT, 0755)) < 0)
        return error_set(err, r, "make a folder");
    if (copy_traded(plan, layer_fd, PART_ROOT, err) < 0 ||
        copy_traded(plan, layer_fd, PART_WORKSPACE, err) < 0)
        return negative(err->code);
    if (syncfs(layer_fd) < 0 || renameat(AT_FDCWD, DRAFT, layer_fd, plan->variant) < 0)
        return error_errno(err, "save it");
    return 0;
}

int layers_prepare(struct plan *plan, struct cloche_error *err)
{
    struct id_pair caller = plan->ids->caller;
    if (plan->ids->mode != IDS_SUBORDINATE || (caller.uid == 0 && caller.gid == 0))
        return 0;
    snprintf(plan->variant, sizeof(plan->variant), "as.%u.%u", caller.uid, caller.gid);
    for (size_t i = 0; i < plan->layer_count; i++) {
        char path[PATH_MAX];
        int r =
            text_format(path, sizeof(path), "%s/" HOME_LAYERS "/%s", plan->home,
                        json_string_value(json_array_get(get_member(plan->image, "layers"), i)));
        r = r < 0 ? error_set(err, r, "find it") : make_traded(plan, path, err);
        if (r < 0)
            return error_wrap(err, r, "copy the image for user %u", caller.uid);
    }
    return 0;
}
