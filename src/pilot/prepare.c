/* What an image must have, and what only root can add to it. Trusts the image. */
#include <sys/stat.h>

#include "base/fd.h"
#include "pilot/pilot.h"

#define POLICY_FOLDER "/etc/chromium/policies/managed"
#define POLICY_FILE POLICY_FOLDER "/cloche.json"

extern const char pilot_policies[];

int pilot_prepare(struct cloche_error *err)
{
    bool browser = chromium_program(), display = display_program();
    if (!browser || !display)
        return error_say(err, -ENOENT, "the image lacks %s%s%s; on Debian, install%s%s",
                         browser ? "" : "Chromium", browser || display ? "" : " and ",
                         display ? "" : "an X server (Xvfb or Xvnc)",
                         browser ? "" : " chromium fonts-liberation", display ? "" : " xvfb");
    umask(022);
    int r = dir_make_all(AT_FDCWD, POLICY_FOLDER, 0755);
    if (r == 0 && unlink(POLICY_FILE) < 0 && errno != ENOENT)
        r = -errno;
    if (r == 0)
        r = file_create(AT_FDCWD, POLICY_FILE, 0644, pilot_policies, strlen(pilot_policies));
    return r < 0 ? error_set(err, r, "write " POLICY_FILE) : 0;
}

int policies_verify(struct cloche_error *err)
{
    auto_buffer struct buffer found = { 0 };
    if (file_read(AT_FDCWD, POLICY_FILE, MIB, &found) < 0 ||
        !text_equal(buffer_text(&found), pilot_policies))
        return error_say(err, -EPERM, POLICY_FILE " is not as 'prepare' writes it");
    return 0;
}
