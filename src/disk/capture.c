/* Making a stack of a sandbox's disk: its own stack, with one more layer. */
#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "disk/disk.h"

#define DRAFT "layer"

static int capture_part(struct job *job, const char *part, size_t merged, struct quota *quota,
                        int draft_fd, struct cloche_error *err)
{
    auto_view struct view view = { 0 };
    struct copy copy = { &view, 0, loan_owners(job, part), .only = get_text(job->args, "only"),
                         .quota = quota };
    int r = loan_view(job, part, merged, &view, &copy.top_layers, err);
    if (r < 0 || view.count == 0)
        return r;
    r = copy_changes(&copy, draft_fd, part, err);
    /* Only a part that changes something may keep the snapshot from starting elsewhere. */
    if (r == 0 && !text_equal(part, PART_ROOT))
        unlinkat(draft_fd, part, AT_REMOVEDIR);
    return r;
}

/* merged is how many of the stack's own layers go into the new one. */
static int capture_parts(struct job *job, size_t merged, struct quota *quota,
                         struct cloche_error *err)
{
    bool whole = !get_member(job->args, "only");
    int r = dir_make_all(job->lease.fd, DRAFT "/" PART_ROOT, 0755);
    auto_close int draft_fd = r < 0 ? r : dir_open(job->lease.fd, DRAFT);
    if (draft_fd < 0)
        return error_set(err, draft_fd, "make a layer");
    r = capture_part(job, PART_WORKSPACE, merged, quota, draft_fd, err);
    if (r == 0 && whole)
        r = capture_part(job, PART_ROOT, merged, quota, draft_fd, err);
    for (size_t i = 0; r == 0 && whole && host_folders[i]; i++)
        r = capture_part(job, host_folders[i], merged, quota, draft_fd, err);
    return r;
}

/* With only, the stack has just that name of the workspace, and the rest of it is args's stack. */
JOB(job_capture)
{
    const json_t *image = get_member(job->args, "image");
    const json_t *layers = get_member(image, "layers");
    bool whole = !get_member(job->args, "only");
    size_t captured = json_array_size(layers) - (size_t)get_integer(image, "image_layers", 0);
    size_t merged = captured >= MAX_SNAPSHOT_LAYERS || !whole ? captured : 0;
    struct quota quota = { 0 };
    if (job_gain_rights(job, image, err) < 0)
        return negative(err->code);
    int r = capture_parts(job, merged, &quota, err);
    if (loan_check(err) < 0 || r < 0)
        return negative(err->code);
    close(JOB_FD_LOAN); /* the sandbox goes on */

    char key[KEY_SIZE];
    r = random_hex(key, sizeof(key));
    if (r < 0)
        return error_set(err, r, "name a layer");
    auto_json json_t *stack = json_deep_copy(get_member(job->args, "stack"));
    auto_json json_t *listed = json_array();
    if (quota.entries > 0) {
        json_t *facts = json_pack("{s:I,s:I}", "size_bytes", (json_int_t)quota.bytes, "entries",
                                  (json_int_t)quota.entries);
        if (lease_want(&job->lease, key, err) < 0 ||
            job_publish_layer(job, DRAFT, key, facts, false, err) < 0)
            return negative(err->code);
        r = add_item(listed, json_string(key));
    }
    for (size_t i = merged; whole && i < json_array_size(layers); i++)
        r |= json_array_append(listed, json_array_get(layers, i));
    if (r < 0 || json_object_set(stack, "layers", listed) < 0)
        return error_oom(err);
    auto_buffer struct buffer config = { 0 };
    const char *parent = get_text(image, "id");
    bool configured = parent && stack_read_config(job->lease.home_fd, parent, &config) == 0;
    return job_publish_stack(job, key, stack, configured ? &config : NULL, out, err);
}
