/* From a recipe to a stored stack. A layer gets its name only once it is whole, checked and synced.
 */
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/tree.h"
#include "oci/oci.h"

/* What a layer unpacks to depends on all below it, and on whether its files can have owners. */
static int name_layers(struct job *job, struct recipe *recipe, bool over_host,
                       struct cloche_error *err)
{
    char seed[32];
    snprintf(seed, sizeof(seed), "%s%s", over_host ? "host" : "", job->single_id ? "single" : "");
    for (size_t i = 0; i < recipe->count; i++) {
        struct blob *blob = &recipe->blobs[i];
        char chain[KEY_SIZE + DIGEST_SIZE];
        snprintf(chain, sizeof(chain), "%s %s", i ? recipe->blobs[i - 1].key : seed,
                 blob->diff_id.text);
        struct digest key = digest_of(chain, strlen(chain));
        if (!*key.text)
            return error_oom(err);
        snprintf(blob->key, sizeof(blob->key), "%s", digest_hex(key.text));
        int r = lease_want(&job->lease, blob->key, err);
        if (r < 0)
            return r;
        auto_json json_t *facts =
            facts_read(job->lease.home_fd, HOME_LAYERS, blob->key, LAYER_FACTS);
        blob->present = facts != NULL;
    }
    return 0;
}

static int unpack_layer(struct job *job, struct unpacking *unpacking, const struct recipe *recipe,
                        struct cloche_error *err)
{
    const char *path = LAYER_DRAFT "/" LAYER_BLOB;
    const struct blob *blob = &recipe->blobs[unpacking->below];
    struct quota before = unpacking->quota;
    int r = dir_make(job->lease.fd, LAYER_DRAFT, 0755);
    if (r < 0)
        return error_set(err, r, "write to CLOCHE_HOME");
    r = unpacking->origin->deliver(unpacking->origin, recipe, unpacking->below, path, err);
    if (r < 0)
        return r;
    auto_close int fd = unpacking->tar_fd = openat(job->lease.fd, path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "open its blob");
    if (cell_unpack(job, unpacking, err) < 0 ||
        digest_check(blob->diff_id.text, unpacking->diff_id, err) < 0)
        return negative(err->code);
    json_int_t bytes = (json_int_t)(unpacking->quota.bytes - before.bytes);
    json_int_t entries = (json_int_t)(unpacking->quota.entries - before.entries);
    /* On average, half of each entry's last block is empty. */
    json_t *facts =
        json_pack("{s:I,s:I,s:I,s:s}", "size_bytes", bytes + entries * 2048 + status.st_size,
                  "unpacked_bytes", bytes, "entries", entries, "diff_id", blob->diff_id.text);
    return job_publish_layer(job, LAYER_DRAFT, blob->key, facts, true, err);
}

static int ensure_layer(struct job *job, struct unpacking *unpacking, const struct recipe *recipe,
                        struct cloche_error *err)
{
    const struct blob *blob = &recipe->blobs[unpacking->below];
    char path[PATH_MAX];
    if (!blob->present && lease_want_download(&job->lease, blob->key, err) < 0)
        return negative(err->code);
    /* One unpacks it, and the others wait for that. */
    snprintf(path, sizeof(path), HOME_DOWNLOADS "/%s.lock", blob->key);
    auto_close int lock_fd =
        blob->present ? -1 : openat(job->lease.home_fd, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (!blob->present && (lock_fd < 0 || flock(lock_fd, LOCK_EX) < 0))
        return error_errno(err, "write to CLOCHE_HOME");
    auto_json json_t *facts = facts_read(job->lease.home_fd, HOME_LAYERS, blob->key, LAYER_FACTS);
    int r = facts
                ? quota_charge(&unpacking->quota, (uint64_t)get_integer(facts, "unpacked_bytes", 0),
                               (uint64_t)get_integer(facts, "entries", 0), err)
                : unpack_layer(job, unpacking, recipe, err);
    char link[24];
    snprintf(link, sizeof(link), "%zu", unpacking->below);
    snprintf(path, sizeof(path), "../../" HOME_LAYERS "/%s", blob->key);
    return r == 0 && symlinkat(path, job->lease.fd, link) < 0
               ? error_errno(err, "write to CLOCHE_HOME")
               : r;
}

static int ensure_layers(struct job *job, struct origin *origin, const struct recipe *recipe,
                         bool over_host, struct cloche_error *err)
{
    struct unpacking unpacking = { .folder = LAYER_DRAFT,
                                   .is_layer = true,
                                   .single_id = job->single_id,
                                   .over_host = over_host,
                                   .origin = origin };
    int r = quota_begin(&unpacking.quota, err);
    /* What is too large packed is refused before any of it is fetched. */
    struct quota packed = unpacking.quota;
    for (size_t i = 0; r == 0 && i < recipe->count; i++)
        r = quota_charge(&packed, (uint64_t)GREATER(recipe->blobs[i].size, 0), 0, err);
    if (r == 0 && origin->prepare)
        r = origin->prepare(origin, recipe, err);
    for (; r == 0 && unpacking.below < recipe->count; unpacking.below++) {
        r = ensure_layer(job, &unpacking, recipe, err);
        if (r < 0)
            return error_wrap(err, r, "layer %zu", unpacking.below + 1);
        if (origin->tick)
            origin->tick(origin, unpacking.below, true);
    }
    return r;
}

int recipe_assemble(struct job *job, struct origin *origin, struct recipe *recipe, json_t **out,
                    struct cloche_error *err)
{
    auto_json json_t *stack = NULL;
    int r = config_to_stack(recipe, &stack, err);
    if (r < 0)
        return r;
    /* An image must not get to see the machine's /usr just by saying so. */
    bool over_host = image_is_host(stack);
    if (over_host && !get_flag(job->args, "snapshot"))
        return error_invalid(
            err, "image", "it is a snapshot over 'host'; take it in with 'cloche snapshot import'");
    if ((over_host && job_use_host(job, err) < 0) || name_layers(job, recipe, over_host, err) < 0 ||
        ensure_layers(job, origin, recipe, over_host, err) < 0)
        return negative(err->code);
    struct digest digest = digest_of(recipe->config.data, recipe->config.size);
    /* Its layers are other ones, and a stack never changes. */
    if (job->single_id)
        digest = digest_of(digest.text, strlen(digest.text));
    const char *id = digest_hex(digest.text);
    json_t *layers = member_or_new(stack, "layers", json_array);
    for (size_t i = recipe->count; i-- > 0;)
        r |= add_item(layers, json_string(recipe->blobs[i].key));
    if (r < 0 || !id || set_integer(stack, "image_layers", (int64_t)recipe->count) < 0 ||
        set_text(stack, "origin", id) < 0)
        return error_oom(err);
    r = job_publish_stack(job, id, stack, &recipe->config, out, err);
    return r == 0 && set_text(*out, "digest", *recipe->digest.text ? recipe->digest.text : NULL) < 0
               ? error_oom(err)
               : r;
}
