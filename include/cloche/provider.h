/* Providers of your own. cloche.h has the conventions. */
#ifndef CLOCHE_PROVIDER_H
#define CLOCHE_PROVIDER_H

#include "cloche/client.h"

struct cloche_provider {
    size_t size;
    const char *name; /* what a spec's provider is set to */
    const char *summary;
    const char *const *features; /* as provider.list names them; ends with NULL */
    cloche_callback *call;
    void *context;
};
#define CLOCHE_PROVIDER(...) CLOCHE_OPTIONS(cloche_provider, __VA_ARGS__)

/* Copies provider. Its context must last as long as the client and all its handles. -EEXIST if the
 * name is taken. */
CLOCHE_API int cloche_client_add_provider(struct cloche_client *client,
                                          const struct cloche_provider *provider,
                                          struct cloche_error *err);

#endif
