/* Small JSON files in CLOCHE_HOME. */
#include <limits.h>

#include "base/fd.h"
#include "base/text.h"
#include "image/catalog.h"

#define MAX_FACTS_BYTES (256 * MIB)

json_t *facts_read(int dir_fd, const char *folder, const char *name, const char *file)
{
    char path[PATH_MAX];
    auto_buffer struct buffer text = { 0 };
    int r = text_format(path, sizeof(path), "%s/%s%s%s", folder, name, file ? "/" : "",
                        file ? file : "");
    if (r == 0)
        r = file_read(dir_fd, path, MAX_FACTS_BYTES, &text);
    json_t *facts = r < 0 ? NULL : json_read(text.data, text.size);
    errno = r < 0 ? -r : EBADMSG;
    return facts;
}

int facts_write(int dir_fd, const char *path, const json_t *facts)
{
    auto_buffer struct buffer text = { 0 };
    json_write(facts, &text);
    unlinkat(dir_fd, path, 0);
    return text.failed ? -ENOMEM : file_create(dir_fd, path, 0600, text.data, text.size);
}
