/* Pushing a stack as an image, and deleting a manifest. */
#include <stdio.h>

#include "base/text.h"
#include "registry/registry.h"

struct pusher {
    struct depot depot;
    struct registry registry;
};

static int ask(struct registry *registry, const char *kind, const char *what,
               struct exchange *exchange, struct cloche_error *err)
{
    int r = registry_get(registry, kind, what, exchange, err);
    buffer_clear(&exchange->body);
    return r;
}

static int finish_upload(struct registry *registry, const char *location, int fd,
                         const struct buffer *text, const struct blob *blob,
                         struct cloche_error *err)
{
    CURLU *parsed = curl_url();
    char query[DIGEST_SIZE + 8];
    char *url = NULL;
    snprintf(query, sizeof(query), "digest=%s", blob->digest.text);
    bool usable = parsed && *location && !curl_url_set(parsed, CURLUPART_URL, registry->base, 0) &&
                  !curl_url_set(parsed, CURLUPART_URL, location, 0) &&
                  !curl_url_set(parsed, CURLUPART_QUERY, query, CURLU_APPENDQUERY) &&
                  !curl_url_get(parsed, CURLUPART_URL, &url, 0);
    curl_url_cleanup(parsed);
    struct exchange put = { .method = "PUT",
                            .upload = { "application/octet-stream", text, fd, blob->size } };
    int r = usable ? registry_request(registry, url, &put, err)
                   : error_say(err, -EBADMSG, "the registry does not say where an upload goes");
    buffer_clear(&put.body);
    curl_free(url);
    return r;
}

static int put_blob(struct depot *depot, int fd, const struct buffer *text, const struct blob *blob,
                    struct cloche_error *err)
{
    struct registry *registry = &CONTAINER_OF(depot, struct pusher, depot)->registry;
    struct exchange begin = { .method = "POST" };
    int r = ask(registry, "blobs", blob->digest.text, &(struct exchange){ .method = "HEAD" }, err);
    if (r != -ENOENT)
        return r;
    r = ask(registry, "blobs", "uploads/", &begin, err);
    return r < 0 ? r : finish_upload(registry, begin.location, fd, text, blob, err);
}

/* Now, so that a credential helper runs as the caller. */
static int open_for(struct job *job, struct registry *registry, const char *actions,
                    struct cloche_error *err)
{
    registry->actions = actions;
    registry->asked_for_credentials = true;
    return registry_open(registry, get_text(job->args, "name"), err) < 0
               ? negative(err->code)
               : credentials_find(registry->reference.registry, &registry->credentials, err);
}

/* The manifest has its tag in it, and so a digest of its own. */
JOB(job_push)
{
    const json_t *stack = get_member(job->args, "image");
    struct pusher self = { { put_blob } };
    const char *tag = self.registry.reference.tag;
    auto_json json_t *manifest = NULL;
    auto_buffer struct buffer text = { 0 };
    if (open_for(job, &self.registry, "pull,push", err) < 0 ||
        job_gain_rights(job, stack, err) < 0 ||
        export_to_depot(job, stack, &self.depot, &manifest, err) < 0)
        return negative(err->code);
    int r = set_member(manifest, "annotations", json_pack("{s:s}", TAG_ANNOTATION, tag));
    json_write(manifest, &text);
    if (r < 0 || text.failed)
        return error_oom(err);
    struct exchange put = { .method = "PUT",
                            .upload = { OCI_MANIFEST, &text, -1, (int64_t)text.size } };
    if (ask(&self.registry, "manifests", tag, &put, err) < 0)
        return negative(err->code);
    *out = json_pack("{s:s}", "digest", digest_of(text.data, text.size).text);
    return *out ? 0 : error_oom(err);
}

JOB(job_delete)
{
    (void)out;
    struct registry registry = { 0 };
    int r = open_for(job, &registry, "pull,push,delete", err);
    return r < 0 ? r
                 : ask(&registry, "manifests", registry.reference.digest,
                       &(struct exchange){ .method = "DELETE" }, err);
}
