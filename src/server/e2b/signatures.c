/* URLs that an SDK has signed with a sandbox's token. They do not say which, so each is tried. */
#include <sha2.h>

#include "base/base64.h"
#include "base/clock.h"
#include "server/e2b/internal.h"

#define VERSION_MARK "v1_"
enum { MAX_SIGNED_BYTES = 8192, RELISTING_MS = 500, RESTS_PER_LISTING = 20 };

void signers_forget(struct e2b_memory *memory)
{
    pthread_mutex_lock(&memory->signers_mutex);
    json_decref(take_ptr(&memory->signers));
    pthread_mutex_unlock(&memory->signers_mutex);
}

/* On one machine, only a caller with a key can have these listed again. In a fleet another node may
 * have given a token out, so a list from before since_ms is made afresh. Anybody can cause
 * that, so it takes only a small share of the time. */
static json_t *signers_get(struct server *server, int64_t since_ms, struct cloche_error *err)
{
    struct e2b_memory *memory = server->e2b;
    pthread_mutex_lock(&memory->signers_mutex);
    while (memory->signers && memory->listed_ms < since_ms && deadline_left_ms(memory->rest_ms)) {
        int left_ms = deadline_left_ms(memory->rest_ms);
        pthread_mutex_unlock(&memory->signers_mutex);
        usleep((useconds_t)left_ms * 1000);
        pthread_mutex_lock(&memory->signers_mutex);
    }
    if (!memory->signers || memory->listed_ms < since_ms) {
        json_decref(take_ptr(&memory->signers));
        memory->listed_ms = clock_now_ms();
        BEST_EFFORT(manager_lasting_tokens(server->manager, &memory->signers, err));
        int64_t took_ms = clock_now_ms() - memory->listed_ms;
        memory->rest_ms = deadline_after(GREATER(RELISTING_MS, RESTS_PER_LISTING * took_ms));
    }
    json_t *signers = json_incref(memory->signers);
    pthread_mutex_unlock(&memory->signers_mutex);
    return signers;
}

static bool has_signed(SHA2_CTX hash, const char *token, const char *expiry, const char *signature)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    auto_buffer struct buffer text = { 0 };
    buffer_add_format(&text, "%s%s%s", token, expiry ? ":" : "", expiry ? expiry : "");
    SHA256Update(&hash, text.data, text.size);
    SHA256Final(digest, &hash);
    text.size = 0;
    buffer_add_text(&text, VERSION_MARK);
    base64_encode(digest, sizeof(digest), &text);
    text.size -= text.size > 0; /* its padding */
    return buffer_text(&text) && secrets_equal((char *)text.data, signature);
}

static int refuse(const char *why, struct cloche_error *err)
{
    return error_typed(err, -EACCES, "unauthenticated", "%s", why);
}

int signature_admit(struct parley *self, struct cloche_error *err)
{
    struct visit *visit = self->visit;
    const char *signature = parley_query(self, "signature");
    const char *expiry = parley_query(self, "signature_expiration");
    const char *path = parley_query(self, "path");
    const char *user = parley_query(self, "username");
    if (!signature)
        return refuse("missing signature query parameter", err);
    /* What is not text would be left out of what is checked. */
    uint64_t expires_s = 0;
    char start[MAX_SIGNED_BYTES];
    if (!path != !get_member(self->query, "path") ||
        !user != !get_member(self->query, "username") ||
        (expiry && text_to_u64(expiry, INT64_MAX, &expires_s) < 0) ||
        text_format(start, sizeof(start), "%s:%s:%s:", path ? path : "",
                    text_equal(visit->exchange->method, "POST") ? "write" : "read",
                    user ? user : "") < 0)
        return refuse("invalid signature", err);
    SHA2_CTX hash;
    SHA256Init(&hash);
    SHA256Update(&hash, (uint8_t *)start, strlen(start));
    int64_t asked_ms = clock_now_ms();
    for (int afresh = 0; afresh <= (visit->server->node != NULL); afresh++) {
        auto_json json_t *signers = signers_get(visit->server, afresh ? asked_ms : 0, err);
        if (!signers)
            return negative(err->code);
        size_t i = 0;
        json_t *token = NULL;
        json_array_foreach(signers, i, token)
            if (has_signed(hash, json_string_value(token), expiry, signature))
                return expiry && (int64_t)expires_s < clock_wall_ms() / 1000
                           ? refuse("signature is already expired", err)
                           : visit_authenticate(visit, json_string_value(token), err);
    }
    return refuse("invalid signature", err);
}
