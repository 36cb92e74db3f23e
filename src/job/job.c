/* Taking one job from the manager. */
#include "job/job.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/rlimits.h"
#include "base/text.h"
#include "isolation/isolation.h"
#include "isolation/plan.h"

/* SIGIO ends this process as soon as the manager has gone, or has given up waiting. */
static bool hold_lifeline(void)
{
    return fcntl(JOB_FD_LIFELINE, F_SETOWN, getpid()) == 0 &&
           fcntl(JOB_FD_LIFELINE, F_SETFL, O_ASYNC | O_NONBLOCK) == 0 &&
           read_some(JOB_FD_LIFELINE, &(char){ 0 }, 1) == -EAGAIN;
}

static void prepare_process(void)
{
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    rlimit_raise_open_files();
    for (int fd = JOB_FD_CHANNEL; fd < JOB_FD_COUNT; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
}

static int serve(struct job *job, const struct job_verb *verbs, json_t **out,
                 struct cloche_error *err)
{
    struct frame frame;
    json_t *request = NULL;
    int r = channel_wait_receive(&job->channel, &frame, -1, NO_DEADLINE);
    if (r < 0 || rpc_read_json(&frame, &request, err) < 0)
        return r < 0 ? error_set(err, r, "read the job") : negative(err->code);
    while (verbs->name && !text_equal(verbs->name, get_text(request, "verb")))
        verbs++;
    job->args = get_member(request, "args");
    job->home = job_text(job, "home");
    if (!verbs->name || !job->home)
        return error_say(err, -EBADMSG, "cloche and %s do not match; reinstall",
                         program_invocation_short_name);
    job->lease = (struct lease){ dir_open(AT_FDCWD, job->home), JOB_FD_LEASE };
    return job->lease.home_fd < 0 ? error_set(err, job->lease.home_fd, "open %s", job->home)
                                  : verbs->run(job, out, err);
}

int job_main(const struct job_verb *verbs)
{
    int type = 0;
    if (getsockopt(JOB_FD_CHANNEL, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) < 0 ||
        !hold_lifeline()) {
        fprintf(stderr, "%s is started by cloche, not by hand\n", program_invocation_short_name);
        return EXIT_FAILURE;
    }
    prepare_process();
    struct job job = { channel_take(JOB_FD_CHANNEL, RPC_MAX_BYTES), .by_root = geteuid() == 0 };
    json_t *result = NULL;
    struct cloche_error error;
    int r = serve(&job, verbs, &result, &error);
    if (r >= 0 && (r = rpc_send_json(&job.channel, RPC_REPLY, result ? result : json_null())) < 0)
        error_set(&error, r, "send the result");
    if (r < 0)
        BEST_EFFORT(rpc_send_error(&job.channel, &error));
    BEST_EFFORT(channel_wait_flush(&job.channel, -1, NO_DEADLINE));
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

void job_report(struct job *job, json_t *item)
{
    /* A part of the result must not go missing unnoticed. */
    if (!item || rpc_send_json(&job->channel, RPC_ITEM, item) < 0 ||
        channel_wait_flush(&job->channel, -1, NO_DEADLINE) < 0)
        _exit(EXIT_FAILURE);
    json_decref(item);
}

const char *job_text(struct job *job, const char *key)
{
    return pool_text(&job->pool, get_member(job->args, key));
}

int job_use_host(struct job *job, struct cloche_error *err)
{
    /* The descriptor keeps the layer, and is kept to the end. */
    int fd =
        host_layer_open(job->home, job->lease.fd, job->host_layer, sizeof(job->host_layer), err);
    return LESSER(fd, 0);
}

int job_gain_rights(struct job *job, const json_t *stack, struct cloche_error *err)
{
    if (image_is_host(stack) && job_use_host(job, err) < 0)
        return negative(err->code);
    enum id_mode mode = IDS_OWN_RANGE;
    int r = isolation_gain_rights(&mode, err);
    job->single_id = mode == IDS_SINGLE;
    return r;
}

int job_view(struct job *job, const json_t *stack, const char *part, size_t first_below,
             struct view *view, size_t *top_layers, struct cloche_error *err)
{
    view->by_root = job->by_root;
    int r = view_add_layers(view, job->lease.home_fd, stack, part, 0, first_below, err);
    *top_layers = view->count;
    if (r < 0 ||
        view_add_layers(view, job->lease.home_fd, stack, part, first_below, SIZE_MAX, err) < 0)
        return negative(err->code);
    char host_folder[16];
    snprintf(host_folder, sizeof(host_folder), "/%s", part);
    const char *base = host_folder;
    if (text_equal(part, PART_ROOT)) {
        base = image_is_host(stack) ? job->host_layer : image_rootfs(stack, &job->pool);
    } else if (text_equal(part, PART_WORKSPACE)) {
        base = pool_text(&job->pool, get_member(get_member(stack, "workspace"), "path"));
        view->hidden = get_member(get_member(stack, "workspace"), "exclude");
    }
    if (!base)
        return job->pool.failed ? error_oom(err) : 0;
    auto_close int fd = mount_open_source(base);
    return fd < 0 ? error_set(err, fd, "open '%s'", base) : view_add(view, fd, ".", false, err);
}

struct owners job_owners(const struct job *job, const json_t *stack, const char *part)
{
    const json_t *workspace = get_member(stack, "workspace");
    return (struct owners){ .borrows = text_equal(part, PART_WORKSPACE),
                            .user = { (uint32_t)get_integer(workspace, "uid", 0),
                                      (uint32_t)get_integer(workspace, "gid", 0) },
                            .single = job->single_id };
}

int job_publish_layer(struct job *job, const char *draft, const char *key, json_t *facts,
                      bool durable, struct cloche_error *err)
{
    auto_json json_t *taken = facts;
    auto_close int fd = dir_open(job->lease.fd, draft);
    int r = fd < 0 ? fd : facts_write(fd, LAYER_FACTS, facts);
    if (r == 0 && durable)
        r = or_errno(syncfs(fd));
    if (r == 0)
        r = lease_publish(&job->lease, draft, HOME_LAYERS, key);
    return r < 0 ? error_set(err, r, "save a layer in CLOCHE_HOME") : 0;
}

int job_publish_stack(struct job *job, const char *id, json_t *stack, const struct buffer *config,
                      json_t **out, struct cloche_error *err)
{
    const json_t *layers = get_member(stack, "layers");
    int64_t size = 0;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        auto_json json_t *facts =
            facts_read(job->lease.home_fd, HOME_LAYERS,
                       json_string_value(json_array_get(layers, i)), LAYER_FACTS);
        if (!facts)
            return error_errno(err, "read a layer in CLOCHE_HOME");
        size += get_integer(facts, "size_bytes", 0);
    }
    int r = stack_write(&job->lease, id, stack, config, err);
    if (r < 0)
        return r;
    *out = json_pack("{s:s,s:I,s:I}", "id", id, "size_bytes", (json_int_t)size, "layer_count",
                     (json_int_t)json_array_size(layers));
    return *out ? 0 : error_oom(err);
}
