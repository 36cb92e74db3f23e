/* Each owner who comes through a server has names of its own: its realm. The operator has none. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "model/json.h"

enum { MAX_OWNER_BYTES = 64 };
/* In no name and no realm. It is part of stored formats. */
#define REALM_MARK "~"

struct qualified {
    char text[MAX_OWNER_BYTES + 2 + 256];
};

/* For the name of a sandbox or a volume. realm may be NULL. */
static inline struct qualified qualify(const char *realm, const char *name)
{
    struct qualified out;
    snprintf(out.text, sizeof(out.text), "%s%s%s", realm ? realm : "", realm ? REALM_MARK : "",
             name);
    return out;
}

/* Either may be NULL. */
bool realm_equal(const char *a, const char *b);
