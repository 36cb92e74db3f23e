/* The names of images. Trusts no input: the parts go into URLs and file names. */
#include "model/reference.h"

#include <stdio.h>

#include "base/text.h"

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define OFFICIAL "library/"

enum image_kind image_kind_of(const char *text, const char **rest)
{
    static const char *const prefixes[IMAGE_NAMED] = {
        NULL, "template:", "snapshot:", "rootfs:", "oci:", "oci-archive:", "docker-archive:",
    };
    enum image_kind kind = IMAGE_TEMPLATE;
    while (kind < IMAGE_NAMED && !text_after(text, prefixes[kind]))
        kind++;
    const char *after = kind < IMAGE_NAMED ? text_after(text, prefixes[kind]) : text;
    if (rest)
        *rest = after;
    return text_equal(text, "host") ? IMAGE_HOST : kind;
}

const char *digest_hex(const char *digest)
{
    const char *hex = digest ? text_after(digest, SHA256_PREFIX) : NULL;
    return hex && strspn(hex, DIGITS "abcdef") == DIGEST_HEX_LENGTH && !hex[DIGEST_HEX_LENGTH]
               ? hex
               : NULL;
}

/* Runs of letters and digits, joined by "/", ".", "_", "__" or dashes. */
static bool is_repository(const char *text)
{
    for (;;) {
        size_t run = strspn(text, LOWER DIGITS);
        if (run == 0 || !text[run])
            return run > 0;
        text += run;
        size_t joint = text_after(text, "__") ? 2 : strchr("/._", *text) ? 1 : strspn(text, "-");
        if (joint == 0)
            return false;
        text += joint;
    }
}

static bool is_registry(const char *text)
{
    size_t host = strspn(text, LOWER UPPER DIGITS ".-");
    if (*text == '[') {
        host = 1 + strspn(text + 1, DIGITS "abcdefABCDEF:");
        if (text[host++] != ']')
            return false;
    }
    uint64_t port = 0;
    return host > 0 && !strchr(".-", *text) &&
           (!text[host] ||
            (text[host] == ':' && text_to_u64(text + host + 1, UINT16_MAX, &port) == 0));
}

static bool is_tag(const char *text)
{
    size_t length = strspn(text, LOWER UPPER DIGITS "_.-");
    return length > 0 && length <= MAX_TAG_BYTES && !text[length] && !strchr(".-", *text);
}

/* Cuts the registry off the start of *path, if it has one. */
static const char *take_registry(char **path)
{
    size_t first = strcspn(*path, "/");
    if (!(*path)[first] || (strcspn(*path, ".:" UPPER) > first && !text_after(*path, "localhost/")))
        return DOCKER_HUB;
    const char *registry = strsep(path, "/");
    return text_has_word("index.docker.io registry-1.docker.io", " ", registry) ? DOCKER_HUB
                                                                                : registry;
}

/* Returns what is wrong, or NULL. */
static const char *split(char *text, struct reference *out)
{
    char *digest = text;
    strsep(&digest, "@");
    char *tag = strrchr(text, ':');
    if (tag && strchr(tag, '/'))
        tag = NULL;
    if (tag)
        *tag++ = '\0';
    if (strlen(text) > MAX_REPOSITORY_BYTES)
        return "it is longer than 255 bytes";
    const char *registry = take_registry(&text);
    if (!is_registry(registry))
        return "its registry is not HOST or HOST:PORT";
    if (!is_repository(text))
        return "a repository has lower-case letters and digits, joined by any of / . _ -";
    if (tag && !is_tag(tag))
        return "a tag has up to 128 letters, digits and any of _ . -";
    if (digest && !digest_hex(digest))
        return "a digest is sha256: and 64 hex digits";
    bool official = text_equal(registry, DOCKER_HUB) && !strchr(text, '/');
    snprintf(out->registry, sizeof(out->registry), "%s", registry);
    snprintf(out->repository, sizeof(out->repository), "%s%s", official ? OFFICIAL : "", text);
    snprintf(out->tag, sizeof(out->tag), "%s", digest ? "" : tag ? tag : "latest");
    snprintf(out->digest, sizeof(out->digest), "%s", digest ? digest : "");
    return NULL;
}

static int spell(struct reference *reference)
{
    const char *path = reference->repository;
    const char *inner = text_after(path, OFFICIAL);
    bool hub = text_equal(reference->registry, DOCKER_HUB);
    if (hub && inner && !strchr(inner, '/'))
        path = inner;
    /* Without its registry, such a path would be read as naming one. */
    size_t first = strcspn(path, "/");
    bool bare =
        hub && (!path[first] || (strcspn(path, ".") > first && !text_after(path, "localhost/")));
    return text_format(reference->name, sizeof(reference->name), "%s%s%s%s%s%s",
                       bare ? "" : reference->registry, bare ? "" : "/", path,
                       *reference->digest ? "@" : ":", reference->digest, reference->tag);
}

int reference_parse(const char *text, struct reference *out, struct cloche_error *err)
{
    const char *bare = text_after(text, "docker://");
    auto_free char *copy = strdup(bare ? bare : text);
    if (!copy)
        return error_oom(err);
    struct reference reference;
    const char *fault = split(copy, &reference);
    if (!fault && spell(&reference) < 0)
        fault = "it is too long";
    if (fault)
        return error_invalid(err, "image", "'%s' is not the name of an image: %s; %s", text, fault,
                             strchr("./~", *text) ? "for a folder, write rootfs:DIR or oci:DIR"
                                                  : "give one such as python:3.12, or 'host'");
    *out = reference;
    return 0;
}
