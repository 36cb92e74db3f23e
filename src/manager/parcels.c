/* Stacks in the fleet's registry. A parcel is an ordinary image there, known by its manifest's
 * digest. Each has a manifest of its own, so that deleting one never touches another. */
#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "manager/member.h"

#define KIND_UNWANTED "unwanted"
/* Some registries never delete anything. */
#define UNWANTED_MS (7 * INT64_C(86400000))
enum { DROP_PATIENCE_MS = 5000 };

bool stack_can_travel(const struct manager *manager, const json_t *image)
{
    return manager->fleet && *manager->fleet->registry && !get_member(image, "memory") &&
           !get_member(image, "workspace") && (!get_member(image, "base") || image_is_host(image));
}

int parcel_send(const struct work *work, const json_t *image, json_t **out,
                struct cloche_error *err)
{
    const char *registry = work->call->manager->fleet->registry;
    char tag[33];
    auto_json json_t *sent = NULL;
    int r = random_hex(tag, sizeof(tag));
    if (r < 0)
        return error_set(err, r, "name a parcel");
    r = work_run(
        work,
        (struct errand){ IMAGE_PROGRAM, "push",
                         json_pack("{s:O,s:s++}", "image", image, "name", registry, ":", tag) },
        &sent, err);
    if (r < 0)
        return error_wrap(err, r, "push to the fleet's registry");
    return (*out = json_incref(get_member(sent, "digest"))) ? 0 : error_oom(err);
}

static json_t *naming(const struct manager *manager, const char *digest)
{
    return json_pack("{s:s++,s:b}", "name", manager->fleet->registry, "@", digest, "snapshot",
                     true);
}

int parcel_fetch(struct work *work, const char *digest, json_t **out, struct cloche_error *err)
{
    const struct manager *manager = work->call->manager;
    auto_json json_t *made = NULL;
    if (!*manager->fleet->registry)
        return error_typed(err, -EOPNOTSUPP, "not_set_up",
                           "the node '%s' has no CLOCHE_FLEET_REGISTRY to fetch that from",
                           manager_node(manager));
    if (work_open(work->call, work, err) < 0)
        return negative(err->code);
    int r = work_run(work, (struct errand){ IMAGE_PROGRAM, "pull", naming(manager, digest) }, &made,
                     err);
    if (r < 0)
        return error_wrap(err, r, "pull from the fleet's registry");
    if (syncfs(work->lease.fd) < 0)
        return error_errno(err, "sync CLOCHE_HOME");
    return image_of_id(manager->site.home, manager->home_fd, get_text(made, "id"), out, err);
}

static int try_drop(struct manager *manager, const char *digest, struct cloche_error *err)
{
    struct call call = { manager, NULL, -1, deadline_after(DROP_PATIENCE_MS) };
    int r =
        work_run(&(struct work){ &call, NO_LEASE },
                 (struct errand){ IMAGE_PROGRAM, "delete", naming(manager, digest) }, NULL, err);
    return r == -ENOENT ? 0 : r;
}

void parcel_drop(struct manager *manager, const char *digest)
{
    struct cloche_error ignored;
    if (!digest || !manager->fleet || !*manager->fleet->registry ||
        try_drop(manager, digest, &ignored) == 0)
        return;
    auto_json json_t *value = json_string(digest);
    BEST_EFFORT(note_write(
        manager, (struct note){ KIND_UNWANTED, digest, value, clock_wall_ms() + UNWANTED_MS },
        &ignored));
}

void parcels_drop_again(struct manager *manager)
{
    struct cloche_error ignored;
    auto_json json_t *digests = NULL;
    int r = notes_read(manager, KIND_UNWANTED, &digests, &ignored);
    for (size_t i = 0; r == 0 && i < json_array_size(digests); i++) {
        const char *digest = json_string_value(json_array_get(digests, i));
        if ((r = try_drop(manager, digest, &ignored)) == 0)
            r = note_write(manager, (struct note){ KIND_UNWANTED, digest }, &ignored);
    }
}

int parcels_guard(const struct call *call, const struct reference *reference,
                  struct cloche_error *err)
{
    const struct fleet *fleet = call->manager->fleet;
    struct reference ours;
    return call->principal && fleet && *fleet->registry &&
                   reference_parse(fleet->registry, &ours, err) == 0 &&
                   text_equal(ours.repository, reference->repository)
               ? error_typed(
                     err, -EACCES, "forbidden",
                     "no caller may pull from a repository that is called as the fleet's is")
               : 0;
}
