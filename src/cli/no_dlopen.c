/* Takes the place of dlopen() in a static cloche, which must never load code. */
#include <stddef.h>

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's --wrap asks for this name
void *__wrap_dlopen(const char *path, int flags);

void *__wrap_dlopen(const char *path, int flags)
{
    (void)path;
    (void)flags;
    return NULL;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)
