/* Finding Cloche's own programs. PATH is not searched: they must be of this very build. */
#include <dlfcn.h>
#include <link.h>

#include "base/path.h"
#include "base/text.h"
#include "provider/native/native.h"

/* From the program or shared library that holds this code. */
static const char *const places[] = { "", "../libexec/cloche/", "../../libexec/cloche/",
                                      "../bin/" };

int program_find(const char *name, char path[PATH_MAX])
{
    const char *chosen = secure_getenv("CLOCHE_LIBEXEC");
    if (chosen && *chosen)
        return text_format(path, PATH_MAX, "%s/%s", chosen, name);
    Dl_info symbol;
    struct link_map *object = NULL;
    bool shared =
        dladdr1(places, &symbol, (void **)&object, RTLD_DL_LINKMAP) && object && *object->l_name;
    char self[PATH_MAX];
    if (realpath(shared ? object->l_name : "/proc/self/exe", self)) {
        int folder = (int)(path_last(self) - self);
        for (size_t i = 0; i < ARRAY_SIZE(places); i++)
            if (text_format(path, PATH_MAX, "%.*s%s%s", folder, self, places[i], name) == 0 &&
                access(path, X_OK) == 0)
                return 0;
    }
    return text_format(path, PATH_MAX, CLOCHE_LIBEXEC "/%s", name);
}

int program_failed(const char *path, int code, struct cloche_error *err)
{
    error_set(err, code, "start %s", path);
    error_retype(err, "internal");
    if (code == -ENOENT)
        error_advise(err, "reinstall Cloche, or set CLOCHE_LIBEXEC to the folder that has it");
    return negative(code);
}
