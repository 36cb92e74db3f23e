/* What a server needs of the manager, beyond the operations. */
#pragma once

#include "manager/manager.h"

/* From now on, records follow their sandboxes at once, and starts wait for room. Leases get their
 * time afresh, since nobody could renew them. */
MUST_CHECK int manager_serve(struct manager *manager, const struct capacity *capacity,
                             struct cloche_error *err);
/* Ends the leases that have lapsed, and forgets what has expired. */
MUST_CHECK int manager_tend(struct manager *manager, struct cloche_error *err);

struct load {
    int64_t sandboxes;
    int64_t memory_bytes;
    int64_t waiting;
};

MUST_CHECK int manager_load(struct manager *manager, struct load *out, struct cloche_error *err);

/* uploads.c */

/* A file without a name, on the home's disk. */
MUST_CHECK int manager_open_scratch(struct manager *manager, struct cloche_error *err);
/* Fails once that disk is down to its reserve. */
MUST_CHECK int home_check_room(const struct manager *manager, struct cloche_error *err);
/* Adds bytes to *unchecked, and checks that once for each MiB. */
MUST_CHECK int home_count_written(const struct manager *manager, size_t *unchecked, size_t bytes,
                                  struct cloche_error *err);
/* Takes a tree, and ends with what a spec calls it. */
MUST_CHECK int manager_receive_workspace(const struct call *call, struct stream **out,
                                         struct cloche_error *err);

/* keys.c */

/* Fills in who has this key or token. Its service and origin are left as they are. */
MUST_CHECK int manager_authenticate(struct manager *manager, const char *credential,
                                    struct principal *out, struct cloche_error *err);
/* Fails once the key has been revoked, or the token has expired. */
MUST_CHECK int manager_reauthenticate(struct manager *manager, const struct principal *principal,
                                      struct cloche_error *err);
/* A token that is good for nothing until a door redeems it for the same subject. Its holder is then
 * its signer, for the one thing that the door goes on to do. */
json_t *ticket_sign(const struct call *call, const char *subject, int64_t ttl_ms);
MUST_CHECK int ticket_redeem(struct principal *holder, const char *subject,
                             struct cloche_error *err);
/* Every lasting token that a key could mint for the whole of a sandbox. */
MUST_CHECK int manager_lasting_tokens(struct manager *manager, json_t **out,
                                      struct cloche_error *err);
/* Makes the operator's key, if this home has never had any. Else *out stays NULL. */
MUST_CHECK int manager_first_key(struct manager *manager, json_t **out, struct cloche_error *err);
/* Whether text has something in it that is shaped like a key or a token. */
bool text_has_credential(const char *text);

/* access.c */

/* The sandbox that has exactly this id, whoever's it is. For a door that has no caller yet. */
MUST_CHECK int manager_peek(struct manager *manager, const char *id, json_t **out,
                            struct cloche_error *err);
/* Makes principal a stranger at that port of a sandbox that was peeked at, if its ports are public.
 */
bool principal_admit_stranger(struct principal *principal, const json_t *sandbox, uint16_t port);

/* grants.c */

/* All but its image. One that is settled may have an upload's path, and the operator's proxy. */
MUST_CHECK int grants_check_spec(const struct call *call, const json_t *spec, bool settled,
                                 struct cloche_error *err);

/* locks.c */

/* Returns a descriptor that holds the lock, or -EAGAIN if somebody else does. */
MUST_CHECK int lock_take(const struct manager *manager, const char *id);
bool lock_is_taken(const struct manager *manager, const char *id);

/* notes.c */

MUST_CHECK int store_require_notes(struct manager *manager, struct cloche_error *err);
/* -ENOENT, which is not described in err, if there is none. */
MUST_CHECK int note_read(struct manager *manager, const char *kind, const char *key, json_t **out,
                         struct cloche_error *err);
MUST_CHECK int notes_read(struct manager *manager, const char *kind, json_t **out,
                          struct cloche_error *err);
/* Deletes all of a kind but the newest keep. Each has its own key in the member key_member. */
MUST_CHECK int notes_trim(struct manager *manager, const char *kind, const char *key_member,
                          size_t keep, struct cloche_error *err);
MUST_CHECK int note_write(struct manager *manager, struct note note, struct cloche_error *err);
/* Waits for whoever else is at work on key, which starts with 16 hex digits. Returns a descriptor
 * that holds the lock. */
MUST_CHECK int note_lock(const struct call *call, const char *key, struct cloche_error *err);

/* The same lock, for every node of a fleet. */
struct shared_lock {
    int fd;
    struct manager *manager; /* NULL unless the fleet's store has it too */
    char key[SANDBOX_ID_LENGTH + 1];
};

#define NO_SHARED_LOCK ((struct shared_lock){ .fd = -1 })
MUST_CHECK int shared_lock_take(const struct call *call, const char *key, struct shared_lock *out,
                                struct cloche_error *err);
void shared_lock_release(struct shared_lock *lock);
#define auto_shared_lock AUTO(shared_lock_release)

/* hashes.c */

enum { HASH_HEX_SIZE = 65 };

struct hash_hex {
    char text[HASH_HEX_SIZE];
};

struct hash_hex sha256_hex(const void *data, size_t size);
/* key has up to 64 bytes. */
struct hash_hex hmac_sha256_hex(const char *key, const char *message);
/* In a time that does not depend on where they differ. */
bool secrets_equal(const char *a, const char *b);

/* keys.c: what proves that a node of this fleet has made statement. Needs manager_first_key(). */
struct hash_hex manager_vouch(const struct manager *manager, const char *statement);

/* passes.c */

/* Gives {token, expires_at}. With a ttl_ms of 0 it lasts as long as its minter. */
MUST_CHECK int pass_mint(const struct call *call, const struct pass *pass, int64_t ttl_ms,
                         json_t **out, struct cloche_error *err);
/* As manager_authenticate(), which knows no pass, so that a door must ask for them. */
MUST_CHECK int pass_authenticate(struct manager *manager, const char *secret, struct principal *out,
                                 struct cloche_error *err);
MUST_CHECK int pass_reauthenticate(struct manager *manager, const struct pass *pass,
                                   struct cloche_error *err);
MUST_CHECK int pass_revoke(struct manager *manager, const char *id, struct cloche_error *err);
/* Those of one session, or with NULL all of the computer's. */
MUST_CHECK int passes_revoke(struct manager *manager, const char *computer, const char *session,
                             struct cloche_error *err);
