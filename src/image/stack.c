/* Reading and writing stacks. */
#include <limits.h>

#include "base/fd.h"
#include "base/text.h"
#include "image/catalog.h"

#define DRAFT "stack"
#define MAX_CONFIG_BYTES (64 * MIB)

int stack_read(int home_fd, const char *id, json_t **out, struct cloche_error *err)
{
    auto_json json_t *stack = facts_read(home_fd, HOME_STACKS, id, STACK_FACTS);
    if (!stack && errno == ENOENT)
        return error_typed(err, -ENOENT, "image_not_found", "the image %.12s has been removed", id);
    if (!stack)
        return error_errno(err, "read the image %.12s", id);
    if (get_integer(stack, "format", 0) != STACK_FORMAT)
        return error_say(err, -EOPNOTSUPP, "the image %.12s is of a newer format; upgrade Cloche",
                         id);
    *out = take_ptr(&stack);
    return 0;
}

int stack_read_config(int home_fd, const char *id, struct buffer *out)
{
    char path[PATH_MAX];
    int r = text_format(path, sizeof(path), HOME_STACKS "/%s/" STACK_CONFIG, id);
    return r < 0 ? r : file_read(home_fd, path, MAX_CONFIG_BYTES, out);
}

/* A power cut may have left empty files, which nothing named. */
static int replace(const struct lease *lease, const char *id, bool with_config)
{
    static const char *const files[][2] = { { DRAFT "/" STACK_FACTS, STACK_FACTS },
                                            { DRAFT "/" STACK_CONFIG, STACK_CONFIG } };
    char folder[PATH_MAX];
    int r = text_format(folder, sizeof(folder), HOME_STACKS "/%s", id);
    for (size_t i = 0; r == 0 && i < (with_config ? 2U : 1U); i++) {
        r = path_sync(lease->fd, files[i][0]);
        r = r < 0 ? r : lease_publish(lease, files[i][0], folder, files[i][1]);
    }
    return r;
}

int stack_write(const struct lease *lease, const char *id, json_t *stack,
                const struct buffer *config, struct cloche_error *err)
{
    int r = lease_want(lease, id, err);
    if (r < 0)
        return r;
    r = set_integer(stack, "format", STACK_FORMAT);
    if (r == 0)
        r = dir_make(lease->fd, DRAFT, 0700);
    if (r == 0)
        r = facts_write(lease->fd, DRAFT "/" STACK_FACTS, stack);
    if (r == 0 && config)
        r = file_create(lease->fd, DRAFT "/" STACK_CONFIG, 0600, config->data, config->size);
    if (r == 0 && get_member(stack, "memory"))
        r = or_errno(renameat(lease->fd, STACK_MEMORY, lease->fd, DRAFT "/" STACK_MEMORY));
    if (r == 0)
        r = lease_publish(lease, DRAFT, HOME_STACKS, id);
    if (r == -EEXIST)
        r = replace(lease, id, config != NULL);
    return r < 0 ? error_set(err, r, "write to CLOCHE_HOME") : 0;
}
