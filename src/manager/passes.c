/* The tokens of computers. Unlike the others they are stored, as a hash, since each must end with
 * its session, and a desktop's is good for longer once it has been used.
 *
 *     cloche_p_ and 64 hex digits; its id is the start of their hash
 */
#include "base/random.h"
#include "base/text.h"
#include "manager/storage.h"

#define KIND "pass"
enum { SECRET_LENGTH = 64, USED_DESKTOP_MS = 3600000 };

const char *const pass_kind_names[] = { "", "computer", "session", "desktop", NULL };

static int store(struct manager *manager, const json_t *note, struct cloche_error *err)
{
    return note_write(
        manager,
        (struct note){ KIND, get_text(note, "id"), note, get_integer(note, "expires_ms", 0), true },
        err);
}

int pass_mint(const struct call *call, const struct pass *pass, int64_t ttl_ms, json_t **out,
              struct cloche_error *err)
{
    const struct principal *minter = call->principal;
    char secret[SECRET_LENGTH + 1];
    int r = random_hex(secret, sizeof(secret));
    if (r < 0)
        return error_set(err, r, "make a token");
    struct hash_hex hash = sha256_hex(secret, SECRET_LENGTH);
    /* It cannot outlive its minter. */
    int64_t limit_ms = minter && minter->expires_ms ? minter->expires_ms : LASTING_MS;
    int64_t expires_ms = ttl_ms ? LESSER(limit_ms, clock_wall_ms() + ttl_ms) : limit_ms;
    auto_json json_t *note = json_pack(
        "{s:s%,s:s,s:s,s:s,s:s,s:b,s:s,s:s,s:I,s:I}", "id", hash.text, (size_t)PASS_ID_LENGTH,
        "hash", hash.text, "kind", pass_kind_names[pass->kind], "computer", pass->computer,
        "session", pass->session, "control", pass->may_control, "owner",
        call->realm ? call->realm : "", "key", minter ? minter->key_id : "", "expires_ms",
        (json_int_t)expires_ms, "limit_ms", (json_int_t)limit_ms);
    auto_json json_t *made = json_pack("{s:s+,s:o}", "token", PASS_PREFIX, secret, "expires_at",
                                       time_to_json(expires_ms));
    explicit_bzero(secret, sizeof(secret));
    r = note && made ? store(call->manager, note, err) : error_oom(err);
    if (r == 0)
        *out = take_ptr(&made);
    return r;
}

static int read_pass(struct manager *manager, const char *id, json_t **out,
                     struct cloche_error *err)
{
    auto_json json_t *note = NULL;
    auto_json json_t *key = NULL;
    int r = note_read(manager, KIND, id, &note, err);
    if (r == 0 && *get_text(note, "key"))
        r = note_read(manager, "key", get_text(note, "key"), &key, err);
    if (r == -ENOENT)
        return error_typed(
            err, -EACCES, "unauthenticated",
            "the token has expired, or has gone with its session, its computer or its key");
    if (r == 0)
        *out = take_ptr(&note);
    return r;
}

static int mark_used(struct manager *manager, json_t *note, struct cloche_error *err)
{
    int64_t expires_ms =
        LESSER(get_integer(note, "limit_ms", 0), clock_wall_ms() + USED_DESKTOP_MS);
    return set_member(note, "used", json_true()) < 0 ||
                   set_integer(note, "expires_ms", expires_ms) < 0
               ? error_oom(err)
               : store(manager, note, err);
}

int pass_authenticate(struct manager *manager, const char *secret, struct principal *out,
                      struct cloche_error *err)
{
    struct hash_hex hash = sha256_hex(secret, strlen(secret));
    struct principal holder = { out->service, out->origin };
    struct pass *pass = &holder.pass;
    auto_json json_t *note = NULL;
    memcpy(pass->id, hash.text, PASS_ID_LENGTH);
    if (read_pass(manager, pass->id, &note, err) < 0)
        return negative(err->code);
    int kind = text_index(pass_kind_names, get_text(note, "kind"));
    if (kind <= PASS_NONE || !secrets_equal(hash.text, get_text(note, "hash")))
        return error_typed(err, -EACCES, "unauthenticated", "the token is not known");
    if (kind == PASS_DESKTOP && !get_flag(note, "used") && mark_used(manager, note, err) < 0)
        return negative(err->code);
    pass->kind = (enum pass_kind)kind;
    pass->may_control = get_flag(note, "control");
    snprintf(pass->computer, sizeof(pass->computer), "%s", get_text(note, "computer"));
    snprintf(pass->session, sizeof(pass->session), "%s", get_text(note, "session"));
    snprintf(holder.owner, sizeof(holder.owner), "%s", get_text(note, "owner"));
    snprintf(holder.key_id, sizeof(holder.key_id), "%s", get_text(note, "key"));
    holder.expires_ms = get_integer(note, "expires_ms", 1);
    *out = holder;
    return 0;
}

int pass_reauthenticate(struct manager *manager, const struct pass *pass, struct cloche_error *err)
{
    auto_json json_t *note = NULL;
    return read_pass(manager, pass->id, &note, err);
}

int pass_revoke(struct manager *manager, const char *id, struct cloche_error *err)
{
    return note_write(manager, (struct note){ KIND, id, .durable = true }, err);
}

int passes_revoke(struct manager *manager, const char *computer, const char *session,
                  struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int r = notes_read(manager, KIND, &all, err);
    for (size_t i = 0; r == 0 && i < json_array_size(all); i++) {
        const json_t *note = json_array_get(all, i);
        if (text_equal(get_text(note, "computer"), computer) &&
            (!session || text_equal(get_text(note, "session"), session)))
            r = pass_revoke(manager, get_text(note, "id"), err);
    }
    return r;
}
