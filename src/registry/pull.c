/* Pulling an image. Workers download the layers, lowest first, while this process unpacks them. */
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/sys.h"
#include "base/text.h"
#include "registry/registry.h"

#define MANIFEST_TYPES                                                                          \
    OCI_INDEX ", " OCI_MANIFEST ", application/vnd.docker.distribution.manifest.list.v2+json, " \
              "application/vnd.docker.distribution.manifest.v2+json"
enum { WORKERS = 4, TICK_MS = 100 };

/* Shared with the workers. */
struct board {
    _Atomic size_t next;
    struct slot {
        _Atomic enum blob_state state;
        _Atomic int64_t done;
        struct cloche_error error;
    } blobs[MAX_IMAGE_LAYERS];
};

struct puller {
    struct origin origin;
    struct job *job;
    struct registry registry;
    struct recipe recipe;
    struct board *board;
    int downloads_fd;
    int bell_fd; /* gets a byte for each download that ends, and closes with the last worker */
    pid_t workers[WORKERS];
    int64_t reported_ms;
};

static struct puller *self_of(struct origin *origin)
{
    return CONTAINER_OF(origin, struct puller, origin);
}

static int get_manifest(struct puller *self, const char *what, struct buffer *out,
                        struct cloche_error *err)
{
    struct exchange exchange = { .accept = MANIFEST_TYPES };
    int r = registry_get(&self->registry, "manifests", what, &exchange, err);
    *out = exchange.body;
    const char *expected = digest_hex(what) ? what : exchange.digest.text;
    /* Schema 1 is signed, and so has another digest. It is refused for what it is. */
    bool checkable = *expected && (expected == what || !memmem(out->data, out->size, "\"fsLayers\"",
                                                               strlen("\"fsLayers\"")));
    return r < 0 || !checkable ? r : digest_check(expected, digest_of(out->data, out->size), err);
}

/* A config is fetched like a layer, and so only once. */
static int read_document(struct origin *origin, const char *digest, bool manifest,
                         struct buffer *out, struct cloche_error *err)
{
    struct puller *self = self_of(origin);
    if (manifest)
        return get_manifest(self, digest, out, err);
    struct blob blob = { .size = MAX_DOCUMENT_BYTES };
    memcpy(blob.digest.text, digest, DIGEST_SIZE);
    if (lease_want_download(&self->job->lease, digest_hex(digest), err) < 0)
        return negative(err->code);
    if (stack_read_config(self->job->lease.home_fd, digest_hex(digest), out) == 0 &&
        digest_check(digest, digest_of(out->data, out->size), err) == 0)
        return 0;
    out->size = 0;
    _Atomic int64_t done = 0;
    int r = download_blob(&self->registry, self->downloads_fd, &blob, &done, err);
    if (r == 0 &&
        (r = file_read(self->downloads_fd, digest_hex(digest), MAX_DOCUMENT_BYTES, out)) < 0)
        return error_set(err, r, "read its config");
    return r;
}

static _Noreturn void work(struct puller *self, pid_t parent, int bell_fd)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    close(JOB_FD_CHANNEL);
    self->registry.http.curl = NULL;
    for (size_t i = 0; (i = self->board->next++) < self->recipe.count;) {
        struct slot *slot = &self->board->blobs[i];
        auto_json json_t *facts = facts_read(self->job->lease.home_fd, HOME_LAYERS,
                                             self->recipe.blobs[i].key, LAYER_FACTS);
        if (facts)
            continue;
        slot->state = BLOB_DOWNLOADING;
        int r = download_blob(&self->registry, self->downloads_fd, &self->recipe.blobs[i],
                              &slot->done, &slot->error);
        enum blob_state was = BLOB_DOWNLOADING; /* unless another pull has unpacked it meanwhile */
        atomic_compare_exchange_strong(&slot->state, &was, r < 0 ? BLOB_FAILED : BLOB_DOWNLOADED);
        BEST_EFFORT(write(bell_fd, "", 1));
    }
    _exit(EXIT_SUCCESS);
}

static int start_workers(struct origin *origin, const struct recipe *recipe,
                         struct cloche_error *err)
{
    struct puller *self = self_of(origin);
    size_t missing = 0;
    for (size_t i = 0; i < recipe->count; i++) {
        self->board->blobs[i].state = recipe->blobs[i].present ? BLOB_DONE : BLOB_WAITING;
        missing += !recipe->blobs[i].present;
        if (lease_want_download(&self->job->lease, digest_hex(recipe->blobs[i].digest.text), err) <
            0)
            return negative(err->code);
    }
    int bell[2];
    if (pipe2(bell, O_CLOEXEC) < 0)
        return error_errno(err, "start the downloads");
    self->bell_fd = bell[0];
    auto_close int ringing_fd = bell[1];
    pid_t parent = getpid();
    for (size_t i = 0; i < LESSER(missing, WORKERS); i++) {
        self->workers[i] = fork();
        if (self->workers[i] < 0)
            return error_errno(err, "start the downloads");
        if (self->workers[i] == 0)
            work(self, parent, ringing_fd);
    }
    return 0;
}

static void report(struct puller *self, bool anyway)
{
    static const char *const states[] = { "waiting",   "downloading", "downloaded",
                                          "unpacking", "done",        "failed" };
    if (!get_flag(self->job->args, "progress") ||
        (!anyway && clock_now_ms() - self->reported_ms < TICK_MS / 2))
        return;
    self->reported_ms = clock_now_ms();
    json_t *layers = json_array();
    for (size_t i = 0; i < self->recipe.count; i++) {
        const struct blob *blob = &self->recipe.blobs[i];
        enum blob_state state = self->board->blobs[i].state;
        add_item(layers,
                 json_pack("{s:s,s:s,s:I,s:I}", "digest", blob->digest.text, "state", states[state],
                           "size_bytes", (json_int_t)blob->size, "done_bytes",
                           (json_int_t)(state > BLOB_DOWNLOADING ? blob->size
                                                                 : self->board->blobs[i].done)));
    }
    job_report(self->job,
               json_pack("{s:s,s:o}", "image", self->registry.reference.name, "layers", layers));
}

static int deliver(struct origin *origin, const struct recipe *recipe, size_t index,
                   const char *path, struct cloche_error *err)
{
    struct puller *self = self_of(origin);
    for (bool working = true;;) {
        for (size_t i = index; i < recipe->count; i++) {
            if (self->board->blobs[i].state == BLOB_FAILED) {
                *err = self->board->blobs[i].error;
                return negative(err->code);
            }
        }
        if (self->board->blobs[index].state == BLOB_DOWNLOADED)
            break;
        if (!working)
            return error_say(err, -EIO, "the process that was downloading it was killed");
        report(self, false);
        if (fd_wait(self->bell_fd, POLLIN, -1, deadline_after(TICK_MS)) == 0)
            working = read_some(self->bell_fd, &(char){ 0 }, 1) > 0;
    }
    self->board->blobs[index].state = BLOB_UNPACKING;
    if (linkat(self->downloads_fd, digest_hex(recipe->blobs[index].digest.text),
               self->job->lease.fd, path, 0) < 0)
        return error_errno(err, "write to CLOCHE_HOME");
    return 0;
}

static void tick(struct origin *origin, size_t index, bool done)
{
    struct puller *self = self_of(origin);
    if (done)
        self->board->blobs[index].state = BLOB_DONE;
    report(self, done && index + 1 == self->recipe.count);
}

static int pull(struct puller *self, json_t **out, struct cloche_error *err)
{
    const struct reference *reference = &self->registry.reference;
    auto_buffer struct buffer text = { 0 };
    auto_json json_t *document = NULL;
    const json_t *login = get_member(self->job->args, "login");
    self->registry.asked_for_credentials = login || get_flag(self->job->args, "anonymous");
    credentials_take(&self->registry.credentials, get_text(login, "username"),
                     get_text(login, "password"));
    if (registry_open(&self->registry, get_text(self->job->args, "name"), err) < 0 ||
        get_manifest(self, *reference->digest ? reference->digest : reference->tag, &text, err) <
            0 ||
        document_parse(&text, "manifest", &document, err) < 0)
        return negative(err->code);
    self->recipe.digest = digest_of(text.data, text.size);
    /* Rights come last, so that a credential helper runs as the caller. */
    if (recipe_read(&self->origin, document, &self->recipe, err) < 0 ||
        job_gain_rights(self->job, NULL, err) < 0)
        return negative(err->code);
    return recipe_assemble(self->job, &self->origin, &self->recipe, out, err);
}

JOB(job_pull)
{
    auto_free struct puller *self = calloc(1, sizeof(*self));
    struct board *board =
        mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    auto_close int downloads_fd = dir_open(job->lease.home_fd, HOME_DOWNLOADS);
    if (!self || board == MAP_FAILED || downloads_fd < 0)
        return downloads_fd < 0 ? error_set(err, downloads_fd, "open CLOCHE_HOME") : error_oom(err);
    self->origin = (struct origin){ read_document, start_workers, deliver, tick };
    self->job = job;
    self->board = board;
    self->downloads_fd = downloads_fd;
    int r = pull(self, out, err);
    for (size_t i = 0; i < WORKERS && self->workers[i] > 0; i++) {
        kill(self->workers[i], SIGKILL);
        sys_reap(self->workers[i]);
    }
    return r;
}
