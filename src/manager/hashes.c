/* SHA-256, from libmd: OpenSSL would take longer to load than a sandbox takes to start. */
#include <sha2.h>
#include <string.h>

#include "manager/serving.h"

struct hash_hex sha256_hex(const void *data, size_t size)
{
    struct hash_hex hash;
    SHA256Data(data, size, hash.text);
    return hash;
}

static void begin_keyed(SHA2_CTX *context, const char *key, uint8_t pad)
{
    uint8_t block[SHA256_BLOCK_LENGTH];
    size_t length = strlen(key);
    for (size_t i = 0; i < sizeof(block); i++)
        block[i] = (i < length ? (uint8_t)key[i] : 0) ^ pad;
    SHA256Init(context);
    SHA256Update(context, block, sizeof(block));
    explicit_bzero(block, sizeof(block));
}

struct hash_hex hmac_sha256_hex(const char *key, const char *message)
{
    SHA2_CTX context;
    uint8_t inner[SHA256_DIGEST_LENGTH];
    struct hash_hex hash;
    begin_keyed(&context, key, 0x36);
    SHA256Update(&context, (const uint8_t *)message, strlen(message));
    SHA256Final(inner, &context);
    begin_keyed(&context, key, 0x5c);
    SHA256Update(&context, inner, sizeof(inner));
    SHA256End(&context, hash.text);
    return hash;
}

bool secrets_equal(const char *a, const char *b)
{
    if (!a || !b || strlen(a) != strlen(b))
        return false;
    volatile uint8_t difference = 0;
    for (size_t i = 0; a[i]; i++)
        difference |= (uint8_t)(a[i] ^ b[i]);
    return difference == 0;
}
