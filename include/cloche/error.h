/* How every Cloche function reports a failure. */
#ifndef CLOCHE_ERROR_H
#define CLOCHE_ERROR_H

#include <stdint.h>

/* Filled in by a call that fails, and untouched by one that succeeds. Its layout is fixed. */
struct cloche_error {
    int32_t code;      /* the negative errno that the call returned */
    char type[32];     /* a stable name to branch on, such as "not_found" */
    char field[64];    /* the argument at fault, or "" */
    char message[924]; /* for people and agents: the cause and, where there is one, the remedy */
};

#endif
