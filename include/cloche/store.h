/* A store of your own, for the records of sandboxes. cloche.h has the conventions. */
#ifndef CLOCHE_STORE_H
#define CLOCHE_STORE_H

#include <stdbool.h>

#include "cloche/client.h"

/* Keep every member, and give them back as they were. */
struct cloche_record {
    const char *id;
    const char *name; /* unique among all records, or NULL */
    const char *data; /* text that only the library reads */
    int64_t revision; /* 1 for a new record, and one more with each change */
    int64_t sequence; /* yours to set for a new record: above 0, and above every other */
    uint64_t active;  /* 1 while Cloche must keep an eye on it, else 0 */
};

/* Conditions that are NULL or 0 match any record. */
struct cloche_record_filter {
    const char *id;
    const char *name;
    int64_t below_sequence;
    uint64_t only_active;
};

/* Each function returns 0 or a negative errno, and may describe a failure in err's message. One
 * client makes one call at a time; none may call that client. */
struct cloche_store {
    size_t size;
    void *context; /* must last as long as the client and all its handles */
    /* As one atomic step: -ESTALE unless the stored revision is record's less one, where a missing
     * record has 0; -EEXIST if another record has the name. */
    int (*put)(void *context, struct cloche_record *record, struct cloche_error *err);
    /* Gives each record that matches to visit, highest sequence first, until that returns false. */
    int (*scan)(void *context, const struct cloche_record_filter *filter,
                bool (*visit)(void *argument, const struct cloche_record *record), void *argument,
                struct cloche_error *err);
    int (*erase)(void *context, const char *id, struct cloche_error *err);
};
#define CLOCHE_STORE(...) CLOCHE_OPTIONS(cloche_store, __VA_ARGS__)

#endif
