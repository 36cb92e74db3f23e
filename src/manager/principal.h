/* Who calls through a server, and what the operator lets such callers reach. */
#pragma once

#include "model/home.h"
#include "model/policy.h"
#include "model/realm.h"

/* Each is something of the host's. */
struct grants {
    bool host_image;
    bool host_ports;
    bool shell;
    bool opensandbox;
    bool shared_images;        /* owners may start from the operator's */
    bool registry_credentials; /* and pull with the operator's */
    bool public_ports;
    enum net_mode network;    /* the widest */
    const json_t *folders;    /* of {path, read_only}, without symlinks */
    const json_t *registries; /* of names, or "*" */
};

struct service {
    struct grants grants;
    const char *domain;        /* under which ports have host names, or NULL */
    _Atomic bool stopping;     /* so a call that is cancelled may well have a caller still */
    struct resident *resident; /* the agent of computers' sessions, or NULL */
};

enum { KEY_ID_LENGTH = 12, EVERY_PORT = 1 };
/* The end of the year 9999. */
#define LASTING_MS INT64_C(253402300799000)

enum { PASS_ID_LENGTH = 24, MAX_SESSION_NAME_BYTES = 64 };
enum pass_kind { PASS_NONE, PASS_COMPUTER, PASS_SESSION, PASS_DESKTOP };
extern const char *const pass_kind_names[];
#define PASS_PREFIX "cloche_p_"

/* What the token of a computer reaches. It is good for nothing else. */
struct pass {
    enum pass_kind kind;
    char id[PASS_ID_LENGTH + 1];
    char computer[SANDBOX_ID_LENGTH + 1];
    char session[MAX_SESSION_NAME_BYTES + 1]; /* "" for all of them */
    bool may_control;                         /* of a desktop's */
};

struct principal {
    const struct service *service;
    const char *origin;              /* SCHEME://HOST, as the caller reaches the server */
    char owner[MAX_OWNER_BYTES + 1]; /* "" for the operator */
    char key_id[KEY_ID_LENGTH + 1];  /* "" for a stranger at a public port */
    /* Of a token. */
    int64_t expires_ms;
    /* The only one that it reaches, or "". A volume's token has that id here, which is no
     * sandbox's. */
    char sandbox[SANDBOX_ID_LENGTH + 1];
    uint16_t port;  /* the only thing of that which it reaches, EVERY_PORT, or 0 */
    bool manages;   /* it may do to that sandbox all that its owner may */
    bool runs_code; /* with EVERY_PORT: the interpreter counts as one, as it does to E2B */
    struct pass pass;
};

static inline const char *principal_realm(const struct principal *principal)
{
    return *principal->owner ? principal->owner : NULL;
}

static inline bool principal_is_operator(const struct principal *principal)
{
    return !*principal->owner && !principal->expires_ms;
}

/* 0 is no limit. Each counts the sandboxes that are running or frozen. */
struct capacity {
    int64_t sandboxes;
    int64_t memory_bytes;   /* the sum of their limits */
    int64_t min_free_bytes; /* of the machine's real memory */
    int64_t queue_length;   /* how many starts may wait for room; 0 is none */
    int64_t queue_timeout_ms;
    int64_t quota_sandboxes; /* for an owner who has no quota of its own */
    int64_t quota_memory_bytes;
};

/* Where the signed URLs of ports are: under this path, or with this parameter. */
#define SIGNED_PATH "/api/v1/proxy/"
#define SIGNED_PARAMETER "cloche_token"
