/* Choosing a guest's modules, and putting them in the order that they load in. */
#include <archive.h>
#include <archive_entry.h>
#include <fts.h>
#include <stdio.h>

#include "base/text.h"
#include "kernel/kernel.h"

enum { BLOCK_BYTES = 256 << 10, MAX_NAME = 64 };
#define MAX_MODULE_BYTES (64 * MIB)

/* The first line is what every guest needs. The rest lets it run sandboxes and containers. */
static const char wanted[] =
    "virtio_mmio virtio_console virtio_net fuse "
    "overlay loop veth crc32c_generic nft_tproxy nft_reject_ipv4 nft_reject_ipv6";

struct packer {
    json_t *paths; /* by name, until it is taken */
    json_t *taken;
    struct archive *cpio;
};

/* The kernel makes no difference between a dash and an underscore. */
static void spell(const char *text, size_t length, char name[MAX_NAME])
{
    snprintf(name, MAX_NAME, "%.*s", (int)LESSER(length, MAX_NAME - 1), text);
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
}

static int list_modules(const char *folder, json_t *paths, struct cloche_error *err)
{
    FTS *walk = fts_open((char *[]){ (char *)folder, NULL },
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    int r = walk ? 0 : -errno;
    for (FTSENT *entry = NULL; r == 0 && (entry = fts_read(walk));) {
        const char *suffix = strstr(entry->fts_name, ".ko");
        char name[MAX_NAME];
        if (entry->fts_level == 0 && entry->fts_info != FTS_D && entry->fts_info != FTS_DP)
            r = entry->fts_errno ? -entry->fts_errno : -ENOTDIR;
        if (entry->fts_info != FTS_F || !suffix)
            continue;
        spell(entry->fts_name, (size_t)(suffix - entry->fts_name), name);
        BEST_EFFORT(set_member(paths, name, text_to_json(entry->fts_path)));
    }
    if (walk)
        fts_close(walk);
    return r < 0 ? error_set(err, r, "read the modules in '%s'", folder) : 0;
}

static int read_module(const char *path, struct buffer *out, struct cloche_error *err)
{
    struct archive *file = archive_read_new();
    struct archive_entry *entry = NULL;
    archive_read_support_filter_all(file);
    archive_read_support_format_raw(file);
    la_ssize_t got = archive_read_open_filename(file, path, BLOCK_BYTES) == ARCHIVE_OK &&
                     archive_read_next_header(file, &entry) == ARCHIVE_OK;
    for (uint8_t *room = NULL;
         got > 0 && out->size < MAX_MODULE_BYTES && (room = buffer_reserve(out, BLOCK_BYTES));
         out->size += (size_t)GREATER(got, 0))
        got = archive_read_data(file, room, BLOCK_BYTES);
    const char *why = archive_error_string(file);
    int r = got == 0 && out->size > 0 && buffer_text(out)
                ? 0
                : error_say(err, -EINVAL, "cannot read the module '%s': %s", path,
                            why ? why : "it is empty, or too large");
    archive_read_free(file);
    return r;
}

static int add_entry(struct archive *cpio, const char *path, mode_t mode, const struct buffer *data,
                     struct cloche_error *err)
{
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return error_oom(err);
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, (la_int64_t)data->size);
    bool written = archive_write_header(cpio, entry) == ARCHIVE_OK &&
                   (!data->size || archive_write_data(cpio, data->data, data->size) > 0);
    archive_entry_free(entry);
    return written ? 0 : error_set(err, -archive_errno(cpio), "write to CLOCHE_HOME");
}

/* list has names with spaces or commas between. Each is taken once, which ends the recursion. */
// NOLINTNEXTLINE(misc-no-recursion)
static int take(struct packer *packer, const char *list, struct cloche_error *err)
{
    static const char marker[] = "\0depends=";
    for (size_t length = 0; *(list += length + strspn(list + length, " ,"));) {
        char name[MAX_NAME];
        spell(list, length = strcspn(list, " ,"), name);
        auto_pool struct pool pool = { 0 };
        const char *path = pool_text(&pool, get_member(packer->paths, name));
        auto_buffer struct buffer module = { 0 };
        if (!path)
            continue;
        json_object_del(packer->paths, name);
        if (read_module(path, &module, err) < 0)
            return negative(err->code);
        const char *needs = memmem(module.data, module.size, marker, sizeof(marker) - 1);
        if (needs && take(packer, needs + sizeof(marker) - 1, err) < 0)
            return negative(err->code);
        char place[MAX_NAME + 32];
        snprintf(place, sizeof(place), "modules/%03zu-%s", json_array_size(packer->taken), name);
        if (add_entry(packer->cpio, place, S_IFREG | 0400, &module, err) < 0)
            return negative(err->code);
        if (add_item(packer->taken, json_string(name)) < 0)
            return error_oom(err);
    }
    return 0;
}

int modules_pack(const char *folder, const char *archive_path, json_t *taken,
                 struct cloche_error *err)
{
    auto_json json_t *paths = json_object();
    struct packer packer = { paths, taken, archive_write_new() };
    int r = !packer.cpio || archive_write_set_format_cpio_newc(packer.cpio) != ARCHIVE_OK ||
                    archive_write_open_filename(packer.cpio, archive_path) != ARCHIVE_OK
                ? error_say(err, -EIO, "cannot write to CLOCHE_HOME")
                : add_entry(packer.cpio, "modules", S_IFDIR | 0700, &(struct buffer){ 0 }, err);
    if (r == 0 && folder)
        r = list_modules(folder, paths, err);
    if (r == 0)
        r = take(&packer, wanted, err);
    if (r == 0 && archive_write_close(packer.cpio) != ARCHIVE_OK)
        r = error_set(err, -archive_errno(packer.cpio), "write to CLOCHE_HOME");
    archive_write_free(packer.cpio);
    return r;
}
