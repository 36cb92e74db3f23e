#include "rpc/pilot.h"

#include <stddef.h>
#include <unistd.h>

static const char *first_program(const char *const *paths)
{
    while (*paths && access(*paths, X_OK) < 0)
        paths++;
    return *paths;
}

const char *chromium_program(void)
{
    /* The program itself comes first: the scripts around it add flags and keys of their own. */
    return first_program((const char *[]){
        "/usr/lib/chromium/chromium", "/usr/lib64/chromium-browser/chromium-browser",
        "/usr/bin/chromium", "/usr/bin/chromium-browser", "/usr/local/bin/chromium", NULL });
}

const char *display_program(void)
{
    return first_program((const char *[]){ "/usr/bin/Xvfb", "/usr/local/bin/Xvfb", "/usr/bin/Xvnc",
                                           "/usr/bin/Xtigervnc", NULL });
}
