/* SHA-256 digests. */
#include <openssl/evp.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "oci/oci.h"

enum { CHUNK_BYTES = 256 << 10 };

struct hasher {
    EVP_MD_CTX *context;
    bool failed;
};

struct hasher *hasher_new(void)
{
    auto_hasher struct hasher *hasher = calloc(1, sizeof(*hasher));
    return hasher && (hasher->context = EVP_MD_CTX_new()) &&
                   EVP_DigestInit_ex(hasher->context, EVP_sha256(), NULL)
               ? take_ptr(&hasher)
               : NULL;
}

void hasher_add(struct hasher *hasher, const void *data, size_t size)
{
    if (hasher)
        hasher->failed |= !EVP_DigestUpdate(hasher->context, data, size);
}

struct digest hasher_end(struct hasher *hasher)
{
    uint8_t bytes[EVP_MAX_MD_SIZE];
    if (!hasher || hasher->failed || !EVP_DigestFinal_ex(hasher->context, bytes, NULL))
        return (struct digest){ "" };
    hasher->failed = !EVP_DigestInit_ex(hasher->context, NULL, NULL);
    struct digest digest = { SHA256_PREFIX };
    for (size_t i = 0; i < DIGEST_HEX_LENGTH / 2; i++)
        snprintf(digest.text + strlen(SHA256_PREFIX) + 2 * i, 3, "%02x", bytes[i]);
    return digest;
}

void hasher_free(struct hasher *hasher)
{
    if (hasher)
        EVP_MD_CTX_free(hasher->context);
    free(hasher);
}

struct digest digest_of(const void *data, size_t size)
{
    auto_hasher struct hasher *hasher = hasher_new();
    hasher_add(hasher, data, size);
    return hasher_end(hasher);
}

int64_t hasher_pour(struct hasher *hasher, int from_fd, int to_fd)
{
    auto_free uint8_t *chunk = malloc(CHUNK_BYTES);
    for (int64_t total = 0; chunk;) {
        ssize_t got = read_some(from_fd, chunk, CHUNK_BYTES);
        if (got <= 0)
            return got < 0 ? got : total;
        hasher_add(hasher, chunk, (size_t)got);
        int r = to_fd < 0 ? 0 : write_all(to_fd, chunk, (size_t)got);
        if (r < 0)
            return r;
        total += got;
    }
    return -ENOMEM;
}

int digest_check(const char *expected, struct digest actual, struct cloche_error *err)
{
    if (*actual.text && text_equal(expected, actual.text))
        return 0;
    return error_typed(err, -EBADMSG, "digest_mismatch",
                       "%s is corrupt: its contents have the digest %s", expected, actual.text);
}
