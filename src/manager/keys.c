/* Keys, of which only a hash is stored, and tokens, which are signed and not stored at all.
 *
 *     a key    cloche_ and 64 hex digits; its id is the start of their hash
 *     a token  cloche_t_KEYID.EXPIRY.SANDBOX_OR_VOLUME.PORT.SIGNATURE
 *
 * PORT is a principal's, MANAGING for a token that manages its sandbox, or PORTS_AND_CODE.
 */
#include "base/random.h"
#include "base/text.h"
#include "manager/storage.h"

#define KEY_PREFIX "cloche_"
#define TOKEN_PREFIX KEY_PREFIX "t_"
/* Some of E2B's SDKs insist on this, in place of ours. */
#define OTHER_PREFIX "e2b_"
#define HEX "0123456789abcdef"
enum { SECRET_LENGTH = 64, SIGNATURE_LENGTH = 32, MAX_TOKEN_BYTES = 160 };
enum { DEFAULT_TOKEN_MS = 15 * 60 * 1000, DEFAULT_URL_MS = 60 * 60 * 1000 };
enum { MANAGING = UINT16_MAX + 1, PORTS_AND_CODE };

static const char *secret_of(const char *credential)
{
    const char *secret = text_after(credential, KEY_PREFIX);
    return secret ? secret : text_after(credential, OTHER_PREFIX);
}

static json_t *without_hash(const json_t *key)
{
    json_t *shown = json_copy((json_t *)key);
    json_object_del(shown, "hash");
    return shown;
}

static int make_key(struct manager *manager, const json_t *args, json_t **out,
                    struct cloche_error *err)
{
    char secret[SECRET_LENGTH + 1];
    int r = random_hex(secret, sizeof(secret));
    if (r < 0)
        return error_set(err, r, "make a key");
    struct hash_hex hash = sha256_hex(secret, SECRET_LENGTH);
    auto_json json_t *key =
        json_pack("{s:s%,s:O?,s:O?,s:o,s:s}", "id", hash.text, (size_t)KEY_ID_LENGTH, "owner",
                  get_member(args, "owner"), "name", get_member(args, "name"), "created_at",
                  time_to_json(clock_wall_ms()), "hash", hash.text);
    auto_json json_t *shown = without_hash(key);
    r = set_member(shown, "key", json_sprintf(KEY_PREFIX "%s", secret));
    explicit_bzero(secret, sizeof(secret));
    r = r < 0 ? error_oom(err)
              : note_write(manager,
                           (struct note){ "key", get_text(key, "id"), key, .durable = true }, err);
    if (r == 0)
        *out = take_ptr(&shown);
    return r;
}

MANAGER_TASK(task_key_create)
{
    return make_key(call->manager, args, out, err);
}

MANAGER_TASK(task_key_list)
{
    auto_json json_t *keys = NULL;
    int r = notes_read(call->manager, "key", &keys, err);
    for (size_t i = 0; i < json_array_size(keys); i++)
        json_object_del(json_array_get(keys, i), "hash");
    return r == 0 && !(*out = json_pack("{s:O}", "items", keys)) ? error_oom(err) : r;
}

/* By its id, or as whoever has found a lost one knows it. */
MANAGER_TASK(task_key_remove)
{
    const char *given = get_text(args, "id");
    const char *secret = secret_of(given);
    struct hash_hex hash = sha256_hex(secret, secret ? strlen(secret) : 0);
    hash.text[KEY_ID_LENGTH] = '\0';
    const char *id = secret ? hash.text : given;
    auto_json json_t *key = NULL;
    int r = note_read(call->manager, "key", id, &key, err);
    if (r == -ENOENT)
        return error_typed(err, r, "key_not_found",
                           "there is no key '%s'; 'cloche key ls' lists them", id);
    if (r == 0)
        r = note_write(call->manager, (struct note){ "key", id, .durable = true }, err);
    return r == 0 && !(*out = without_hash(key)) ? error_oom(err) : r;
}

/* Returns 1 if it has had to make it. */
static int load_signing_secret(struct manager *manager, struct cloche_error *err)
{
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    auto_json json_t *note = NULL;
    int r = shared_lock_take(&(struct call){ manager, NULL, -1 }, sha256_hex("signing", 7).text,
                             &lock, err);
    if (r == 0)
        r = note_read(manager, "secret", "signing", &note, err);
    if (r == 0)
        snprintf(manager->signing_secret, sizeof(manager->signing_secret), "%s",
                 json_string_value(note));
    if (r != -ENOENT)
        return r;
    r = random_hex(manager->signing_secret, sizeof(manager->signing_secret));
    if (r < 0 || !(note = json_string(manager->signing_secret)))
        return error_set(err, r < 0 ? r : -ENOMEM, "make a secret to sign tokens with");
    r = note_write(manager, (struct note){ "secret", "signing", note, .durable = true }, err);
    return r < 0 ? r : 1;
}

int manager_first_key(struct manager *manager, json_t **out, struct cloche_error *err)
{
    auto_json json_t *keys = NULL;
    int first = load_signing_secret(manager, err);
    if (first < 0 || notes_read(manager, "key", &keys, err) < 0)
        return negative(err->code);
    auto_json json_t *args = json_pack("{s:s}", "name", "first");
    return first && json_array_size(keys) == 0 ? make_key(manager, args, out, err) : 0;
}

/* Its key is not the one that signs tokens, so no token is ever such a proof. */
struct hash_hex manager_vouch(const struct manager *manager, const char *statement)
{
    return hmac_sha256_hex(hmac_sha256_hex(manager->signing_secret, "between nodes").text,
                           statement);
}

static json_t *sign(const struct manager *manager, const struct principal *holder)
{
    char claims[MAX_TOKEN_BYTES];
    snprintf(claims, sizeof(claims), "%s.%lld.%s.%u", holder->key_id, (long long)holder->expires_ms,
             holder->sandbox,
             holder->runs_code && holder->port == EVERY_PORT ? (unsigned)PORTS_AND_CODE
             : holder->manages && !holder->port              ? (unsigned)MANAGING
                                                             : holder->port);
    return *manager->signing_secret
               ? json_sprintf(TOKEN_PREFIX "%s.%.*s", claims, SIGNATURE_LENGTH,
                              hmac_sha256_hex(manager->signing_secret, claims).text)
               : NULL;
}

/* It can neither outlive its minter nor reach further. A ttl_ms of 0 is for one that lasts. */
static struct principal narrow(const struct call *call, const struct record *record, int64_t ttl_ms)
{
    struct principal holder = *call->principal;
    int64_t expires_ms = ttl_ms ? clock_wall_ms() + ttl_ms : LASTING_MS;
    holder.expires_ms = holder.expires_ms ? LESSER(holder.expires_ms, expires_ms) : expires_ms;
    if (record->fields)
        memcpy(holder.sandbox, record->id, sizeof(holder.sandbox));
    return holder;
}

MANAGER_TASK(task_token_create)
{
    bool lasting = get_flag(args, "lasting");
    if (call->principal->expires_ms && !lasting)
        return error_typed(err, -EACCES, "forbidden", "a token cannot mint another; use a key");
    if (get_flag(args, "manage") && (!get_member(args, "sandbox") || get_flag(args, "only_ports")))
        return error_invalid(err, "manage",
                             "manage: it is for a token of the whole of one sandbox");
    const char *wanted = get_text(args, "volume");
    if (wanted && get_member(args, "sandbox"))
        return error_invalid(err, "volume", "volume: give that or sandbox, not both");
    if (((lasting && !wanted) || get_flag(args, "only_ports")) && !get_member(args, "sandbox"))
        return error_invalid(err, "sandbox", "sandbox: is required with lasting or only_ports");
    if (lasting && get_member(args, "ttl_ms"))
        return error_invalid(err, "ttl_ms", "ttl_ms: give that or lasting, not both");
    if (get_member(args, "sandbox") &&
        manager_find(call, get_text(args, "sandbox"), false, record, err) < 0)
        return negative(err->code);
    auto_json json_t *volume = NULL;
    if (wanted && volume_look_up(call, wanted, &volume, err) < 0)
        return negative(err->code);
    struct principal holder =
        narrow(call, record, lasting ? 0 : get_integer(args, "ttl_ms", DEFAULT_TOKEN_MS));
    holder.port = get_flag(args, "only_ports") ? EVERY_PORT : 0;
    holder.manages = get_flag(args, "manage");
    holder.runs_code = get_flag(args, "interpreter");
    if (volume)
        snprintf(holder.sandbox, sizeof(holder.sandbox), "%s", get_text(volume, "id"));
    *out = json_pack("{s:o,s:o,s:s?,s:s?}", "token", sign(call->manager, &holder), "expires_at",
                     time_to_json(holder.expires_ms), "sandbox", record->fields ? record->id : NULL,
                     "volume", get_text(volume, "id"));
    return *out ? 0 : error_oom(err);
}

/* It stands where a sandbox's id would, and can be none. */
static void name_subject(const char *subject, char out[SANDBOX_ID_LENGTH + 1])
{
    memcpy(out, sha256_hex(subject, strlen(subject)).text, SANDBOX_ID_LENGTH);
    out[0] = 't';
    out[SANDBOX_ID_LENGTH] = '\0';
}

json_t *ticket_sign(const struct call *call, const char *subject, int64_t ttl_ms)
{
    struct principal holder = narrow(call, &(struct record){ 0 }, ttl_ms);
    name_subject(subject, holder.sandbox);
    holder.port = EVERY_PORT;
    return sign(call->manager, &holder);
}

int ticket_redeem(struct principal *holder, const char *subject, struct cloche_error *err)
{
    char name[SANDBOX_ID_LENGTH + 1];
    name_subject(subject, name);
    if (!text_equal(holder->sandbox, name))
        return error_typed(err, -EACCES, "forbidden", "the URL was signed for something else");
    *holder->sandbox = '\0';
    holder->port = 0;
    return 0;
}

struct minting {
    const struct manager *manager;
    const json_t *keys;
    json_t *tokens;
};

static int mint_for_each_key(const struct record *record, void *context)
{
    const struct minting *self = context;
    struct principal holder = { .expires_ms = LASTING_MS };
    memcpy(holder.sandbox, record->id, sizeof(holder.sandbox));
    for (size_t i = 0; i < json_array_size(self->keys); i++) {
        const json_t *key = json_array_get(self->keys, i);
        snprintf(holder.key_id, sizeof(holder.key_id), "%s", get_text(key, "id"));
        if (realm_equal(get_text(key, "owner"), get_text(record->fields, "owner")) &&
            add_item(self->tokens, sign(self->manager, &holder)) < 0)
            return -ENOMEM;
    }
    return 0;
}

int manager_lasting_tokens(struct manager *manager, json_t **out, struct cloche_error *err)
{
    auto_json json_t *keys = NULL;
    auto_json json_t *tokens = json_array();
    if (notes_read(manager, "key", &keys, err) < 0 ||
        records_walk(manager, (struct query){ 0 }, mint_for_each_key,
                     &(struct minting){ manager, keys, tokens }, err) < 0)
        return negative(err->code);
    *out = take_ptr(&tokens);
    return 0;
}

int url_sign(const struct call *call, const struct record *record, const json_t *args, json_t **out,
             struct cloche_error *err)
{
    struct principal holder = narrow(call, record, get_integer(args, "ttl_ms", DEFAULT_URL_MS));
    holder.port = (uint16_t)get_integer(args, "port", 0);
    auto_json json_t *token = sign(call->manager, &holder);
    if (!token)
        return error_oom(err);
    const char *domain = holder.service->domain;
    auto_json json_t *by_path =
        json_sprintf("%s" SIGNED_PATH "%s/", holder.origin, json_string_value(token));
    const char *port = strrchr(holder.origin, ':');
    auto_json json_t *by_name =
        domain
            ? json_sprintf("%.*s://%u-%s.%s%s/?" SIGNED_PARAMETER "=%s",
                           (int)strcspn(holder.origin, ":"), holder.origin, holder.port, record->id,
                           domain, strpbrk(port, "/]") ? "" : port, json_string_value(token))
            : NULL;
    *out = json_pack("{s:O,s:O,s:i,s:s,s:o}", "url", domain ? by_name : by_path, "path_url",
                     by_path, "guest_port", holder.port, "protocol", "tcp", "expires_at",
                     time_to_json(holder.expires_ms));
    return *out ? 0 : error_oom(err);
}

static int refuse(const char *why, struct cloche_error *err)
{
    return error_typed(err, -EACCES, "unauthenticated", "%s", why);
}

static int refuse_unknown(struct cloche_error *err)
{
    return refuse("the key or token is not known, or has been revoked; 'cloche key create' on the "
                  "server makes one",
                  err);
}

static int read_key(struct manager *manager, const struct principal *principal, json_t **out,
                    struct cloche_error *err)
{
    if (principal->expires_ms && principal->expires_ms <= clock_wall_ms())
        return refuse("the token has expired; have its key mint another", err);
    int r = note_read(manager, "key", principal->key_id, out, err);
    return r == -ENOENT ? refuse_unknown(err) : r;
}

/* It is what was signed only if signing its claims gives it again. */
static bool read_token(const struct manager *manager, const char *token, struct principal *out)
{
    char claims[MAX_TOKEN_BYTES];
    if (text_format(claims, sizeof(claims), "%s", token + strlen(TOKEN_PREFIX)) < 0)
        return false;
    char *rest = claims;
    const char *parts[4];
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        parts[i] = strsep(&rest, ".");
    uint64_t expires_ms = 0;
    uint64_t port = 0;
    if (!rest || text_format(out->key_id, sizeof(out->key_id), "%s", parts[0]) < 0 ||
        text_to_u64(parts[1], INT64_MAX, &expires_ms) < 0 ||
        text_format(out->sandbox, sizeof(out->sandbox), "%s", parts[2]) < 0 ||
        text_to_u64(parts[3], PORTS_AND_CODE, &port) < 0)
        return false;
    out->expires_ms = (int64_t)expires_ms;
    out->manages = port == MANAGING;
    out->runs_code = port == PORTS_AND_CODE;
    out->port = out->manages ? 0 : out->runs_code ? EVERY_PORT : (uint16_t)port;
    auto_json json_t *genuine = sign(manager, out);
    return secrets_equal(json_string_value(genuine), token);
}

int manager_authenticate(struct manager *manager, const char *credential, struct principal *out,
                         struct cloche_error *err)
{
    struct principal principal = { out->service, out->origin };
    bool is_token = text_after(credential, TOKEN_PREFIX);
    const char *secret = secret_of(credential);
    if (!secret || (is_token && !read_token(manager, credential, &principal)))
        return refuse_unknown(err);
    struct hash_hex hash = sha256_hex(secret, strlen(secret));
    if (!is_token)
        memcpy(principal.key_id, hash.text, KEY_ID_LENGTH);
    auto_json json_t *key = NULL;
    int r = read_key(manager, &principal, &key, err);
    if (r < 0 || (!is_token && !secrets_equal(hash.text, get_text(key, "hash"))))
        return r < 0 ? r : refuse_unknown(err);
    if (get_text(key, "owner"))
        snprintf(principal.owner, sizeof(principal.owner), "%s", get_text(key, "owner"));
    *out = principal;
    return 0;
}

int manager_reauthenticate(struct manager *manager, const struct principal *principal,
                           struct cloche_error *err)
{
    auto_json json_t *key = NULL;
    if (principal->pass.kind)
        return pass_reauthenticate(manager, &principal->pass, err);
    /* A stranger has one request to one port, which ends with the sandbox. */
    return !*principal->key_id && principal->port ? 0 : read_key(manager, principal, &key, err);
}

bool text_has_credential(const char *text)
{
    for (const char *rest = text; (rest = strstr(rest, OTHER_PREFIX));)
        if (strspn(rest += strlen(OTHER_PREFIX), HEX) >= SECRET_LENGTH)
            return true;
    while ((text = strstr(text, KEY_PREFIX))) {
        const char *claims = text_after(text, TOKEN_PREFIX);
        text += strlen(text_after(text, PASS_PREFIX) ? PASS_PREFIX : KEY_PREFIX);
        if (claims ? strspn(claims, HEX) == KEY_ID_LENGTH : strspn(text, HEX) >= SECRET_LENGTH)
            return true;
    }
    return false;
}
