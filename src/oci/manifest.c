/* From an index or a manifest to the blobs of one image. */
#include <stdio.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "oci/oci.h"

enum { MAX_INDEX_DEPTH = 4 };

const char *native_architecture(void)
{
    static const char *const names[][2] = {
        { "x86_64", "amd64" },    { "aarch64", "arm64" }, { "riscv64", "riscv64" },
        { "ppc64le", "ppc64le" }, { "s390x", "s390x" },   { "loongarch64", "loong64" },
    };
    struct utsname machine;
    for (size_t i = 0; uname(&machine) == 0 && i < ARRAY_SIZE(names); i++)
        if (text_equal(machine.machine, names[i][0]))
            return names[i][1];
    return "unknown";
}

int document_parse(const struct buffer *text, const char *what, json_t **out,
                   struct cloche_error *err)
{
    json_error_t problem;
    *out = json_loadb(text->size ? (char *)text->data : "", text->size, 0, &problem);
    return *out ? 0 : error_say(err, -EBADMSG, "its %s is not JSON: %s", what, problem.text);
}

static int read_descriptor(const json_t *descriptor, struct blob *out, struct cloche_error *err)
{
    const char *digest = get_text(descriptor, "digest");
    *out = (struct blob){ .size = get_integer(descriptor, "size", -1) };
    if (!digest_hex(digest) || out->size < 0)
        return error_say(err, -EBADMSG,
                         "it names a blob, '%.80s', without a SHA-256 digest and a size",
                         digest ? digest : "");
    snprintf(out->digest.text, sizeof(out->digest.text), "%s", digest);
    return 0;
}

static int read_checked(struct origin *origin, const json_t *descriptor, bool manifest,
                        struct buffer *out, struct cloche_error *err)
{
    struct blob blob;
    int r = read_descriptor(descriptor, &blob, err);
    if (r == 0 && (uint64_t)blob.size > MAX_DOCUMENT_BYTES)
        return error_say(err, -EFBIG, "its %s is larger than 8 MiB",
                         manifest ? "manifest" : "config");
    if (r == 0)
        r = origin->read(origin, blob.digest.text, manifest, out, err);
    return r < 0 ? r : digest_check(blob.digest.text, digest_of(out->data, out->size), err);
}

/* 0 for one that cannot run here. A later variant may need more than this CPU has. */
static int suitability(const json_t *descriptor)
{
    const json_t *platform = get_member(descriptor, "platform");
    if (!platform)
        return 1;
    if (!text_equal(get_text(platform, "os"), "linux") ||
        !text_equal(get_text(platform, "architecture"), native_architecture()))
        return 0;
    const char *variant = get_text(platform, "variant");
    return !variant || !*variant || text_has_word("v1 v8", " ", variant) ? 3 : 2;
}

static const json_t *choose_platform(const json_t *manifests, struct cloche_error *err)
{
    const json_t *best = NULL;
    auto_buffer struct buffer others = { 0 };
    for (size_t i = 0; i < json_array_size(manifests); i++) {
        const json_t *descriptor = json_array_get(manifests, i);
        if (suitability(descriptor) > (best ? suitability(best) : 0))
            best = descriptor;
        const char *os = get_text(get_member(descriptor, "platform"), "os");
        const char *architecture = get_text(get_member(descriptor, "platform"), "architecture");
        if (os && architecture && !text_equal(os, "unknown") && others.size < 256)
            buffer_add_format(&others, "%s%s/%s", others.size ? ", " : ", only for ", os,
                              architecture);
    }
    if (!best)
        error_say(err, -EOPNOTSUPP, "it has no image for linux/%s%s", native_architecture(),
                  buffer_text(&others) ? (char *)others.data : "");
    return best;
}

static int read_layers(const json_t *layers, struct recipe *out, struct cloche_error *err)
{
    out->count = json_array_size(layers);
    if (out->count > MAX_IMAGE_LAYERS)
        return error_say(err, -E2BIG, "it has %zu layers; the limit is %d", out->count,
                         MAX_IMAGE_LAYERS);
    for (size_t i = 0; i < out->count; i++) {
        const char *type = get_text(json_array_get(layers, i), "mediaType");
        if (type && (!strstr(type, ".tar") || strstr(type, "encrypted")))
            return error_say(
                err, -EOPNOTSUPP,
                "it has a layer of the type %s, which is not a plain, gzip or zstd tar", type);
        int r = read_descriptor(json_array_get(layers, i), &out->blobs[i], err);
        if (r < 0)
            return r;
    }
    return 0;
}

int recipe_read(struct origin *origin, json_t *document, struct recipe *out,
                struct cloche_error *err)
{
    auto_json json_t *manifest = json_incref(document);
    for (int depth = 0; get_member(manifest, "manifests") && depth < MAX_INDEX_DEPTH; depth++) {
        auto_json json_t *index = take_ptr(&manifest);
        auto_buffer struct buffer text = { 0 };
        const json_t *chosen = choose_platform(get_member(index, "manifests"), err);
        if (!chosen || read_checked(origin, chosen, true, &text, err) < 0 ||
            document_parse(&text, "manifest", &manifest, err) < 0)
            return negative(err->code);
        if (!*out->digest.text)
            out->digest = digest_of(text.data, text.size);
    }
    if (get_integer(manifest, "schemaVersion", 0) == 1)
        return error_say(err, -EOPNOTSUPP,
                         "its manifest has Docker's schema 1, which cannot be checked; push it "
                         "again with a current tool");
    const json_t *config = get_member(manifest, "config");
    const char *type = get_text(config, "mediaType");
    if (!config)
        return error_say(err, -EBADMSG, "its manifest describes no image");
    if (type &&
        !text_has_word(OCI_CONFIG
                       " application/vnd.docker.container.image.v1+json application/octet-stream",
                       " ", type))
        return error_say(err, -EOPNOTSUPP, "it is an artifact of the type %s, not an image", type);
    int r = read_layers(get_member(manifest, "layers"), out, err);
    return r < 0 ? r : read_checked(origin, config, false, &out->config, err);
}
