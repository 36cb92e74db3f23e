/* Downloads, from their start until the host has taken them. A page chooses their number, size and
 * names, so Chromium stores each under a random one. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/path.h"
#include "pilot/pilot.h"

enum { MAX_FILE_NAME_BYTES = 200 };
enum state { RUNNING, COMPLETE, FAILED };

struct download {
    char id[SHORT_ID_SIZE];
    char file[sizeof(PILOT_DOWNLOADS) + CDP_ID_SIZE];
    char name[MAX_FILE_NAME_BYTES + 1];
    char url[PILOT_MAX_URL_BYTES + 1];
    char *path; /* once delivered */
    enum state state;
    int64_t size_bytes;
    struct session *session; /* NULL for an orphan */
    TAILQ_ENTRY(download) entry;
};

static bool has_file(const struct download *download)
{
    return download->state == COMPLETE && !download->path;
}

static void cancel(struct pilot *pilot, const char *guid)
{
    cdp_post(&pilot->cdp, NULL, "Browser.cancelDownload", "{ss}", "guid", guid);
}

static void discard(struct pilot *pilot, struct download *download)
{
    if (download->state == RUNNING)
        cancel(pilot, path_last(download->file));
    unlink(download->file);
    TAILQ_REMOVE(&pilot->downloads, download, entry);
    free(download->path);
    free(download);
}

static bool make_room(struct pilot *pilot, const struct session *session)
{
    size_t count = 0;
    struct download *each = NULL, *spent = NULL;
    TAILQ_FOREACH(each, &pilot->downloads, entry) {
        count += each->session == session;
        if (!spent && each->session == session && each->state != RUNNING && !has_file(each))
            spent = each;
    }
    if (count >= PILOT_MAX_DOWNLOADS && spent)
        discard(pilot, spent);
    return count < PILOT_MAX_DOWNLOADS || spent;
}

/* One name, which is neither hidden nor like a flag. */
static void choose_name(struct download *download, const char *suggested)
{
    suggested = suggested ? suggested + strspn(suggested, ".- ") : "";
    KEEP(download->name, *suggested ? suggested : "download");
    for (char *at = download->name; (at = strpbrk(at, "/\\"));)
        *at = '_';
}

static bool file_for(const char *guid, char *out, size_t size)
{
    return guid && *guid && !guid[strspn(guid, "0123456789abcdefABCDEF-")] &&
           text_format(out, size, PILOT_DOWNLOADS "/%s", guid) == 0;
}

void download_began(struct pilot *pilot, const json_t *params)
{
    const struct tab *tab = tab_of_frame(pilot, get_text(params, "frameId"));
    struct session *session = tab ? tab->session : NULL;
    auto_free struct download *download = calloc(1, sizeof(*download));
    if (!download || !file_for(get_text(params, "guid"), download->file, sizeof(download->file)) ||
        !make_room(pilot, session)) {
        cancel(pilot, get_text(params, "guid"));
        return;
    }
    snprintf(download->id, sizeof(download->id), "d%" PRId64, ++pilot->last_download);
    choose_name(download, get_text(params, "suggestedFilename"));
    KEEP(download->url, get_text(params, "url"));
    download->session = session;
    TAILQ_INSERT_TAIL(&pilot->downloads, download, entry);
    download = NULL;
}

void download_progressed(struct pilot *pilot, const json_t *params)
{
    const char *guid = get_text(params, "guid"), *state = get_text(params, "state");
    struct download *download = NULL;
    char file[sizeof(download->file)];
    if (!file_for(guid, file, sizeof(file)))
        return;
    TAILQ_FOREACH(download, &pilot->downloads, entry)
        if (text_equal(download->file, file))
            break;
    /* It finished before it could be cancelled. */
    if (!download && text_equal(state, "completed"))
        unlink(file);
    if (!download || download->state != RUNNING)
        return;
    double received = get_number(params, "receivedBytes");
    download->size_bytes = received > 0 && received < 1e18 ? (int64_t)received : 0;
    struct stat about;
    if (text_equal(state, "inProgress")) {
        if ((uint64_t)download->size_bytes > PILOT_MAX_DOWNLOAD_MIB * MIB)
            cancel(pilot, guid);
    } else if (text_equal(state, "completed") && lstat(file, &about) == 0) {
        download->state = COMPLETE;
        download->size_bytes = about.st_size;
    } else {
        download->state = FAILED;
    }
}

void downloads_interrupt(struct pilot *pilot)
{
    struct download *download = NULL;
    TAILQ_FOREACH(download, &pilot->downloads, entry) {
        char partial[sizeof(download->file) + 16];
        if (download->state != RUNNING)
            continue;
        download->state = FAILED;
        snprintf(partial, sizeof(partial), "%s.crdownload", download->file);
        unlink(partial);
        unlink(download->file);
    }
}

void downloads_abandon(struct pilot *pilot, const struct session *session)
{
    for (struct download *each = TAILQ_FIRST(&pilot->downloads), *next = NULL; each; each = next) {
        next = TAILQ_NEXT(each, entry);
        if (each->session == session && has_file(each))
            each->session = NULL;
        else if (each->session == session)
            discard(pilot, each);
    }
}

size_t downloads_count(const struct pilot *pilot)
{
    size_t count = 0;
    const struct download *download = NULL;
    TAILQ_FOREACH(download, &pilot->downloads, entry)
        count++;
    return count;
}

static struct download *find(const struct pilot *pilot, const struct session *session,
                             const char *id)
{
    struct download *download = NULL;
    TAILQ_FOREACH(download, &pilot->downloads, entry)
        if (download->session == session && text_equal(download->id, id))
            break;
    return download;
}

int downloads_list_orphans(const struct pilot *pilot, json_t *items)
{
    const struct download *each = NULL;
    TAILQ_FOREACH(each, &pilot->downloads, entry)
        if (!each->session &&
            add_item(items, json_pack("{ss ss ss ss}", "id", each->id, "kind", "download", "url",
                                      each->url, "name", each->name)) < 0)
            return -ENOMEM;
    return 0;
}

bool download_settle_orphan(struct pilot *pilot, const char *id, struct session *session)
{
    struct download *download = find(pilot, NULL, id);
    if (!download)
        return false;
    download->session = session;
    if (!session)
        discard(pilot, download);
    return true;
}

static json_t *describe(const struct download *download)
{
    static const char *const states[] = { "running", "completed", "failed" };
    return json_pack("{ss ss ss ss sI ss? ss?}", "id", download->id, "name", download->name, "url",
                     download->url, "state", states[download->state], "size_bytes",
                     (json_int_t)download->size_bytes, "file",
                     has_file(download) ? download->file : NULL, "path", download->path);
}

OPERATION(downloads_list)
{
    (void)args;
    json_t *items = member_or_new(result, "items", json_array);
    const struct download *download = NULL;
    TAILQ_FOREACH(download, &task->pilot->downloads, entry)
        if (download->session == task->session && add_item(items, describe(download)) < 0)
            return task_oom(task);
    return 0;
}

OPERATION(downloads_delivered)
{
    (void)result;
    struct download *download = find(task->pilot, task->session, get_text(args, "id"));
    const char *path = get_text(args, "path");
    if (!path)
        return task_invalid(task, "give the path that it has now");
    if (!download)
        return task_fail(task, "download_not_found", "this session has no such download");
    if (download->state != COMPLETE)
        return task_fail(task, "conflict", "download %s is not complete", download->id);
    char *copy = strdup(path);
    if (!copy)
        return task_oom(task);
    free(download->path);
    download->path = copy;
    unlink(download->file);
    return 0;
}
