/* What a keeper and its gateway say to each other, over a socket that keeps messages apart. The
 * gateway reads what a sandbox sends, so the keeper takes nothing but text and counts from it. */
#pragma once

#include "base/cleanup.h"

enum {
    GATEWAY_FD_CONTROL = 3,
    GATEWAY_FD_COUNTERS,  /* a sealed struct gateway_counters */
    GATEWAY_FD_NAMESPACE, /* the sandbox's network */
    GATEWAY_FD_SECRETS,   /* SANDBOX_SECRETS, if there is one */
    GATEWAY_FD_AUTHORITY, /* SANDBOX_AUTHORITY, if there is one */
    GATEWAY_FD_COUNT,
};

/* With this as its argument, it only writes a new CA's key and certificate to stdout. */
#define GATEWAY_MAKE_AUTHORITY "make-authority"

/* To the gateway: one byte, with one descriptor. */
enum gateway_order {
    /* A file of {id, network, ports, ipv6, run_as, trusted_cas, secrets, injections, values,
     * stored, authority, trusted_pem}. An older keeper leaves out the last five. */
    GATEWAY_SETTINGS = 1,
    GATEWAY_CAPTURED,  /* a socket that gets what the sandbox sends outward */
    GATEWAY_RESOLVER,  /* one that gets only its lookups */
    GATEWAY_PUBLISHED, /* the host's socket for the next of ports */
};

/* From it: one byte, and then text. */
enum gateway_event {
    EVENT_SETTLED = 1, /* the last settings are in force */
    EVENT_LOG,         /* whole lines */
    EVENT_DENIED,      /* a note's message */
    EVENT_WITHHELD,
    EVENT_FAILED, /* why it cannot work */
    EVENT_KNOCK,  /* somebody has come to a port */
};

enum { MAX_EVENT_BYTES = 32 << 10 };

struct gateway_counters {
    _Atomic uint64_t sent_bytes; /* by the sandbox */
    _Atomic uint64_t received_bytes;
    _Atomic int64_t port_used_ms; /* when a published port last had traffic */
};
