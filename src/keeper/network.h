/* The keeper's side of a sandbox's network: it holds the sockets, and starts the gateway when one
 * of them is first used. */
#pragma once

#include "isolation/wiring.h"
#include "loop/loop.h"
#include "model/json.h"
#include "model/network.h"
#include "rpc/gateway.h"

struct keeper;

/* A socket that the gateway serves. */
struct doorway {
    struct keeper *keeper;
    struct watch watch;
    enum gateway_order kind;
    int fd; /* borrowed, unless it is published */
};

struct network {
    json_t *policy;          /* a spec's network */
    int64_t version;         /* of the record that it came from */
    json_t *ports;           /* as they are bound */
    struct buffer doorways;  /* of pointers */
    struct buffer authority; /* the certificate of the sandbox's CA, if it has one */
    bool trusted;            /* that is among the sandbox's files */

    pid_t gateway_pid;
    int control_fd;
    struct watch control_watch;
    int counters_fd;
    struct gateway_counters *counters; /* NULL until there has been a gateway */
    size_t unsettled;                  /* settings that it has yet to confirm */
    int64_t started_ms;
    unsigned quick_deaths;
};

/* network.c */

void network_init(struct network *network);
/* Call once the sandbox is built. */
MUST_CHECK int network_begin(struct keeper *keeper, json_t *warnings, struct cloche_error *err);
/* Returns once the new policy is in force. One older than the last is passed over. */
MUST_CHECK int network_update(struct keeper *keeper, json_t *policy, int64_t version,
                              struct cloche_error *err);
/* Returns once the gateway goes by what the keeper now knows. With afresh, it is a new one. */
void network_instruct(struct keeper *keeper, bool afresh);
/* Takes over fd if it is published. */
MUST_CHECK int network_add_doorway(struct keeper *keeper, enum gateway_order kind, int fd);
/* Takes in all that the gateway has said so far. */
void network_catch_up(struct keeper *keeper);
/* Ends the gateway, and frees the host's ports. */
void network_end(struct keeper *keeper);

/* ports.c */

/* Binds a checked port on the host, and adds it to the status. */
MUST_CHECK int port_publish(struct keeper *keeper, const json_t *port, struct cloche_error *err);
/* The TCP port that leads to guest_port, which is published if need be. Borrowed. */
MUST_CHECK int port_find(struct keeper *keeper, int64_t guest_port, json_t **out,
                         struct cloche_error *err);

/* A TCP socket in the sandbox's network, for the caller to connect to guest_port there. */
MUST_CHECK int port_open_socket(struct keeper *keeper, int64_t guest_port, bool ipv6);

/* secrets.c */

/* Stores the values that a first launch brings, and makes or reads the sandbox's CA. */
MUST_CHECK int secrets_prepare(struct keeper *keeper, struct cloche_error *err);
/* Gives {certificate, user}: a CA, if one is needed and not yet trusted, and who can install it. */
MUST_CHECK int secrets_offer_authority(struct keeper *keeper, bool needed, json_t **out,
                                       struct cloche_error *err);
/* Takes new secrets, injections and stored values. Returns once they are in force. */
MUST_CHECK int secrets_use(struct keeper *keeper, const json_t *args, struct cloche_error *err);
/* Adds all that the gateway needs of them to its settings: it can open no file by then. */
MUST_CHECK int secrets_describe(const struct keeper *keeper, json_t *settings);
/* The variables that give a command its placeholders, and have it trust that CA. */
json_t *secrets_environment(const struct keeper *keeper);
