/* Loading libpq. */
#include "store/libpq.h"

#include <dlfcn.h>

int libpq_load(struct libpq *out, struct cloche_error *err)
{
    void *library = dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
    bool whole = library;
#define LIBPQ_FIND(name) whole = whole && (out->name = dlsym(library, #name));
    LIBPQ_FUNCTIONS(LIBPQ_FIND)
    return whole ? 0
                 : error_say(err, -EOPNOTSUPP,
                             "CLOCHE_STORE needs libpq.so.5, which cannot be loaded; install it, "
                             "on Debian as the package libpq5");
}
