/* A computer's saved cookies and local storage. They are a file, so that deleting them erases them.
 */
#include <stdio.h>

#include "base/fd.h"
#include "computer/internal.h"
#include "image/catalog.h"

enum { SAVE_TIMEOUT_MS = 60000 };
#define DRAFT_SUFFIX ".draft"

static struct phrase file_of(const struct computer *self, const char *part, const char *suffix)
{
    struct phrase name;
    snprintf(name.text, sizeof(name.text), "%s%s.json%s", self->id, part, suffix);
    return name;
}

json_t *sign_ins_read_part(const struct computer *self, const char *part)
{
    return facts_read(manager_home_fd(self->call.manager), HOME_SIGN_INS,
                      file_of(self, part, "").text, NULL);
}

int sign_ins_read(const struct computer *self, json_t **out, struct cloche_error *err)
{
    *out = sign_ins_read_part(self, "");
    return *out || (errno == ENOENT && !get_member(self->note, "saved"))
               ? 0
               : error_set(err, errno == ENOENT ? -EIO : -errno,
                           "read the computer's saved sign-ins");
}

int sign_ins_write_part(const struct computer *self, const char *part, const json_t *sign_ins)
{
    int home_fd = manager_home_fd(self->call.manager);
    struct phrase draft = file_of(self, part, DRAFT_SUFFIX);
    int r = dir_make(home_fd, HOME_SIGN_INS, 0700);
    auto_close int fd = r < 0 ? r : dir_open(home_fd, HOME_SIGN_INS);
    if (fd < 0)
        return fd;
    if ((r = facts_write(fd, draft.text, sign_ins)) < 0 || (r = path_sync(fd, draft.text)) < 0 ||
        (r = or_errno(renameat(fd, draft.text, fd, file_of(self, part, "").text))) < 0) {
        unlinkat(fd, draft.text, 0);
        return r;
    }
    return LESSER(path_sync(fd, "."), path_sync(home_fd, "."));
}

/* Only the runtime that the note names was given the credential whose hash it has. */
static int check_current(const struct computer *self, const json_t *saved, struct cloche_error *err)
{
    const char *credential = get_text(saved, "credential");
    if (!credential || !secrets_equal(sha256_hex(credential, strlen(credential)).text,
                                      get_text(runtime_of(self), "credential")))
        return error_say(err, -ESTALE,
                         "the runtime that answered is not the computer's current one");
    return json_is_object(get_member(saved, "sign_ins"))
               ? 0
               : error_say(err, -EBADMSG, "the browser gave no sign-ins");
}

int sign_ins_save(struct computer *self, struct cloche_error *err)
{
    auto_json json_t *saved = NULL;
    int64_t deadline = self->call.deadline;
    self->call.deadline = deadline_after(SAVE_TIMEOUT_MS);
    int r = pilot_ask(self, json_pack("{s:s}", "op", "save"), &saved, err);
    self->call.deadline = deadline;
    if (r < 0 || check_current(self, saved, err) < 0)
        return negative(err->code);
    const json_t *sign_ins = get_member(saved, "sign_ins");
    r = sign_ins_write_part(self, "", sign_ins);
    if (r < 0)
        return error_set(err, r, "write the sign-ins to CLOCHE_HOME");
    auto_json json_t *runtime = json_copy(runtime_of(self));
    if (set_member(runtime, "saved", json_boolean(computer_is(self, "saving"))) < 0)
        return error_oom(err);
    return computer_change(
        self,
        json_pack("{s:O,s:{s:o,s:O,s:I,s:I,s:I}}", "runtime", runtime, "saved", "at",
                  time_to_json(clock_wall_ms()), "revision", get_member(runtime, "revision"),
                  "cookies", (json_int_t)json_array_size(get_member(sign_ins, "cookies")),
                  "origins", (json_int_t)json_array_size(get_member(sign_ins, "origins")),
                  "skipped_origins", (json_int_t)get_integer(saved, "skipped_origins", 0)),
        err);
}

int sign_ins_erase(const struct computer *self, struct cloche_error *err)
{
    auto_close int fd = dir_open(manager_home_fd(self->call.manager), HOME_SIGN_INS);
    if (fd < 0)
        return fd == -ENOENT ? 0 : error_set(err, fd, "erase the sign-ins");
    int r = 0;
    for (const char *const *part = (const char *const[]){ "", PASSKEYS_PART, NULL }; *part;
         part++) {
        unlinkat(fd, file_of(self, *part, DRAFT_SUFFIX).text, 0);
        if (unlinkat(fd, file_of(self, *part, "").text, 0) < 0 && errno != ENOENT)
            r = -errno;
    }
    r = r < 0 ? r : path_sync(fd, ".");
    return r < 0 ? error_set(err, r, "erase the sign-ins") : 0;
}
