/* The dashboard's files. They hold nothing secret, so they need no key. */
#pragma once

#include "server/door/door.h"

struct web_file {
    const char *path; /* below /dashboard/ */
    const char *start;
    const char *end;
};

/* Both are made by cmake/web.cmake. The first ends with a NULL path. */
extern const struct web_file web_files[];
extern const char web_packages[]; /* NAME@VERSION for each, as npm takes them */

bool web_claims(const struct visit *visit);
/* For a GET or a HEAD. */
MUST_CHECK int web_handle(struct visit *visit, struct cloche_error *err);
