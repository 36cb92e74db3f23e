/* Users and groups of an image. The files are hostile. */
#include "base/accounts.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"

enum { FIELD_NAME = 0, FIELD_ID = 2, FIELD_GID = 3, FIELD_MEMBERS = 3, FIELD_HOME = 5 };
enum { MAX_NEW_NAME = 32, FIRST_NEW_ID = 1000, NEW_ID_COUNT = 4096 };
#define MAX_FILE_BYTES (4 * MIB)

void accounts_read_take(int fd, struct buffer *out)
{
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        read_all(fd, MAX_FILE_BYTES, out) < 0)
        buffer_clear(out);
    close_fd(&fd);
}

void accounts_load(struct accounts *accounts)
{
    const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    accounts_read_take(open("/etc/passwd", flags), &accounts->passwd);
    accounts_read_take(open("/etc/group", flags), &accounts->group);
}

void accounts_clear(struct accounts *accounts)
{
    buffer_clear(&accounts->passwd);
    buffer_clear(&accounts->group);
}

bool accounts_next_line(const struct buffer *file, size_t *position, struct account_line *line)
{
    if (*position >= file->size)
        return false;
    const uint8_t *start = file->data + *position;
    const uint8_t *end = memchr(start, '\n', file->size - *position);
    size_t length = end ? (size_t)(end - start) : file->size - *position;
    *position += length + 1;

    length = length < sizeof(line->text) ? length : 0;
    memcpy(line->text, start, length);
    line->text[length] = '\0';
    char *rest = line->text;
    for (size_t i = 0; i < ARRAY_SIZE(line->field); i++)
        line->field[i] = rest ? strsep(&rest, ":") : "";
    return true;
}

static bool read_id(const char *text, uint32_t *out)
{
    uint64_t id = 0;
    if (text_to_u64(text, UINT32_MAX, &id) < 0)
        return false;
    *out = (uint32_t)id;
    return true;
}

/* Finds the entry called key, or with that id if key is a number. *id is set for any number. */
static bool find_line(const struct buffer *file, const char *key, struct account_line *line,
                      uint32_t *id)
{
    bool numeric = read_id(key, id);
    for (size_t at = 0; accounts_next_line(file, &at, line);) {
        uint32_t found = 0;
        if (read_id(line->field[FIELD_ID], &found) &&
            (numeric ? found == *id : text_equal(line->field[FIELD_NAME], key))) {
            *id = found;
            return true;
        }
    }
    return false;
}

static int find_user(const struct accounts *accounts, const char *user, struct account *account,
                     struct cloche_error *err)
{
    struct account_line line;
    account->listed = find_line(&accounts->passwd, user, &line, &account->uid);
    if (!account->listed && !text_equal(user, "root") && !read_id(user, &account->uid))
        return error_invalid(err, "user",
                             "unknown user '%s': the image's /etc/passwd has no such account; "
                             "name one that it has, or give a number such as 1000",
                             user);
    if (!account->listed || !read_id(line.field[FIELD_GID], &account->gid))
        account->gid = account->uid;
    if (!account->listed ||
        text_format(account->name, sizeof(account->name), "%s", line.field[FIELD_NAME]) < 0)
        snprintf(account->name, sizeof(account->name), account->uid ? "user%u" : "root",
                 account->uid);
    const char *home = account->listed ? line.field[FIELD_HOME] : "";
    if (*home != '/' || text_equal(home, "/nonexistent") ||
        text_format(account->home, sizeof(account->home), "%s", home) < 0)
        snprintf(account->home, sizeof(account->home), account->uid ? "/home/%s" : "/root",
                 account->name);
    return 0;
}

static void find_memberships(const struct accounts *accounts, struct account *account)
{
    struct account_line line;
    for (size_t at = 0; accounts_next_line(&accounts->group, &at, &line);) {
        uint32_t gid = 0;
        if (account->group_count < MAX_ACCOUNT_GROUPS && read_id(line.field[FIELD_ID], &gid) &&
            gid <= MAX_SANDBOX_ID && gid != account->gid &&
            text_has_word(line.field[FIELD_MEMBERS], ",", account->name))
            account->groups[account->group_count++] = gid;
    }
}

int accounts_find(const struct accounts *accounts, const char *user, struct account *out,
                  struct cloche_error *err)
{
    char name[2 * MAX_ACCOUNT_NAME];
    if (text_format(name, sizeof(name), "%s", user) < 0)
        return error_invalid(err, "user", "the user name '%s' is too long", user);
    char *group = name;
    strsep(&group, ":");

    struct account account = { .group_count = 1 };
    int r = find_user(accounts, *name ? name : "0", &account, err);
    if (r < 0)
        return r;
    struct account_line line;
    if (!group || !*group)
        find_memberships(accounts, &account);
    else if (text_equal(group, "root"))
        account.gid = 0;
    else if (!find_line(&accounts->group, group, &line, &account.gid) &&
             !read_id(group, &account.gid))
        return error_invalid(err, "user",
                             "unknown group '%s': the image's /etc/group has no such group; name "
                             "one that it has, or give a number such as 1000",
                             group);
    if (account.uid > MAX_SANDBOX_ID || account.gid > MAX_SANDBOX_ID)
        return error_invalid(err, "user", "user '%s' is out of range: use ids from 0 to %d", user,
                             MAX_SANDBOX_ID);
    account.groups[0] = account.gid;
    *out = account;
    return 0;
}

void accounts_name_of(const struct buffer *file, uint32_t id, char out[MAX_ACCOUNT_NAME])
{
    char number[16];
    snprintf(number, sizeof(number), "%u", id);
    struct account_line line;
    if (!find_line(file, number, &line, &id) ||
        text_format(out, MAX_ACCOUNT_NAME, "%s", line.field[FIELD_NAME]) < 0)
        snprintf(out, MAX_ACCOUNT_NAME, "%s", number);
}

bool account_name_is_valid(const char *name)
{
    static const char first[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_";
    size_t length = 0;
    while (name[length] &&
           (strchr(first, name[length]) || (length > 0 && strchr("0123456789-.", name[length]))))
        length++;
    return length > 0 && length <= MAX_NEW_NAME && !name[length];
}

static void mark_taken(const struct buffer *file, uint8_t taken[NEW_ID_COUNT])
{
    struct account_line line;
    uint32_t id = 0;
    for (size_t at = 0; accounts_next_line(file, &at, &line);)
        if (read_id(line.field[FIELD_ID], &id) && id - FIRST_NEW_ID < NEW_ID_COUNT)
            taken[id - FIRST_NEW_ID] = true;
}

static const char *line_break_for(const struct buffer *file)
{
    return file->size > 0 && file->data[file->size - 1] != '\n' ? "\n" : "";
}

void accounts_add(struct accounts *accounts, const char *name)
{
    struct account_line line;
    uint32_t gid = 0;
    if (text_equal(name, "root") || find_line(&accounts->passwd, name, &line, &gid))
        return;
    uint8_t taken[NEW_ID_COUNT] = { 0 };
    mark_taken(&accounts->passwd, taken);
    mark_taken(&accounts->group, taken);
    const uint8_t *vacant = memchr(taken, false, sizeof(taken));
    if (!vacant)
        return;
    uint32_t uid = gid = FIRST_NEW_ID + (uint32_t)(vacant - taken);
    if (!find_line(&accounts->group, name, &line, &gid))
        buffer_add_format(&accounts->group, "%s%s:*:%u:\n", line_break_for(&accounts->group), name,
                          gid);
    buffer_add_format(&accounts->passwd, "%s%s:*:%u:%u::/home/%s:/bin/bash\n",
                      line_break_for(&accounts->passwd), name, uid, gid, name);
}
