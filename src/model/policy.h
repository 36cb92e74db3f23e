/* What a sandbox may reach: a mode, rules of which the first that matches decides, and a default.
 */
#pragma once

#include "base/error.h"
#include "model/address.h"
#include "model/json.h"

/* How a sandbox calls the host's loopback. */
#define HOST_NAME "host.cloche.internal"
enum { MAX_HOST_NAME = 253 };

enum net_mode { NET_NONE, NET_PUBLIC, NET_NON_LOCAL, NET_ALL };

/* NULL-terminated. */
extern const char *const net_mode_names[];
/* By any of its spellings; -1 for none. */
int net_mode_find(const char *spelling);

/* Lower case, without a final dot. -EINVAL if it is not the name of a host. */
MUST_CHECK int host_name_normalize(const char *text, size_t length, char out[MAX_HOST_NAME + 1]);

/* NAME, *.NAME, ADDRESS, CIDR or *, each with an optional port. */
struct destination {
    char name[MAX_HOST_NAME + 1]; /* "" for addresses */
    bool below;                   /* the names under name, and not name itself */
    struct address network;
    unsigned prefix; /* 0 with no name is everything */
    bool ipv6_only;
    uint16_t port; /* 0 is any */
};

MUST_CHECK int destination_parse(const char *text, struct destination *out,
                                 struct cloche_error *err);
/* name or address may be NULL. Ports are left to the caller. */
bool destination_holds(const struct destination *destination, const char *name,
                       const struct address *address);

struct rule {
    bool allow;
    bool of_secret;
    struct destination destination;
    const char *text;
};

struct policy {
    enum net_mode mode;
    bool default_allow;
    bool has_names; /* some rule is about a name, or a secret */
    struct rule *rules;
    size_t count;
    int ceiling; /* a mode, or -1 for none */
};

/* From a checked spec's network and secrets, either of which may be NULL. It borrows them. */
MUST_CHECK int policy_read(const json_t *network, const json_t *secrets, struct policy *out,
                           struct cloche_error *err);
void policy_clear(struct policy *policy);
/* Whether nothing at all can be reached. */
bool network_is_closed(const json_t *network);
bool network_allows_by_default(const json_t *network);

struct question {
    const char *name;              /* one that is known to stand for address, or NULL */
    const struct address *address; /* NULL if only the name is known */
    struct place place;
    uint16_t port; /* 0 asks whether there may be any */
};

struct verdict {
    bool allowed;
    const struct rule *rule; /* NULL for the default */
    bool for_its_class;      /* it is refused because the mode does not reach such addresses */
};

struct verdict policy_judge(const struct policy *policy, const struct question *question);
