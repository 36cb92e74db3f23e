/* Sizes, durations, times and signals. Trusts no input, and ignores the locale. */
#include "model/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

#include "base/text.h"

struct unit {
    const char *names;
    uint64_t factor;
};

static const struct unit size_units[] = {
    { "b byte bytes", 1 },  { "k kb ki kib", KIB },        { "m mb mi mib", MIB },
    { "g gb gi gib", GIB }, { "t tb ti tib", 1024 * GIB }, { NULL, 0 },
};

static const struct unit duration_units[] = {
    { "d day days", 86400000 },
    { "h hr hrs hour hours", 3600000 },
    { "m min mins minute minutes", 60000 },
    { "s sec secs second seconds", 1000 },
    { "ms msec", 1 },
    { NULL, 0 },
};

static const struct unit no_units[] = { { NULL, 0 } };

static uint64_t read_unit(const char **text, const struct unit *units)
{
    char word[8] = "";
    for (size_t i = 0; isalpha((unsigned char)**text) && i < sizeof(word) - 1; i++)
        word[i] = (char)tolower((unsigned char)*(*text)++);
    while (units->names && !text_has_word(units->names, " ", word))
        units++;
    return units->factor;
}

/* Reads a number and its unit, rounded up so that a small limit never becomes none. A number
 * without a unit must end the text. */
static int read_amount(const char **text, const struct unit *units, uint64_t bare, int64_t *out)
{
    const uint64_t most_digits = UINT64_C(100000000000000000);
    const char *next = *text + strspn(*text, " ");
    uint64_t digits = 0;
    uint64_t divisor = 0;
    bool any = false;
    for (; isdigit((unsigned char)*next) || (*next == '.' && !divisor); next++) {
        if (digits > most_digits || divisor > most_digits)
            return -ERANGE;
        any |= *next != '.';
        digits = *next == '.' ? digits : digits * 10 + (uint64_t)(*next - '0');
        divisor = *next == '.' ? 1 : divisor * 10;
    }
    next += strspn(next, " ");
    uint64_t factor = *next ? read_unit(&next, units) : bare;
    if (!any || !factor)
        return -EINVAL;
    divisor = GREATER(divisor, 1);
    unsigned __int128 amount = ((unsigned __int128)digits * factor + divisor - 1) / divisor;
    if (amount > INT64_MAX)
        return -ERANGE;
    *out = (int64_t)amount;
    *text = next + strspn(next, " ");
    return 0;
}

int size_parse(const char *text, uint64_t bare_unit, int64_t *bytes)
{
    int r = read_amount(&text, size_units, bare_unit, bytes);
    return r == 0 && *text ? -EINVAL : r;
}

int decimal_parse(const char *text, int64_t *thousandths)
{
    return read_amount(&text, no_units, 1000, thousandths);
}

int duration_parse(const char *text, int64_t *ms)
{
    int64_t total = 0;
    uint64_t bare = 1000;
    do {
        int64_t part = 0;
        int r = read_amount(&text, duration_units, bare, &part);
        if (r < 0 || __builtin_add_overflow(total, part, &total))
            return r < 0 ? r : -ERANGE;
        bare = 0; /* "1h30" could mean minutes or seconds */
    } while (*text);
    *ms = total;
    return 0;
}

static const char *read_milliseconds(const char *text, int64_t *ms)
{
    if (*text != '.')
        return text;
    for (int64_t place = 100; isdigit((unsigned char)*++text); place /= 10)
        *ms += place * (*text - '0');
    return text;
}

int time_parse(const char *text, int64_t *wall_ms)
{
    struct tm parts = { .tm_isdst = -1 };
    int64_t ms = 0;
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (rest && *rest && strchr("Tt ", *rest))
        rest = strptime(rest + 1, "%H:%M", &parts);
    if (rest && *rest == ':')
        rest = strptime(rest, ":%S", &parts);
    if (rest)
        rest = read_milliseconds(rest, &ms);
    bool local = rest && !*rest;
    if (rest && !local)
        rest = strptime(*rest == 'z' && !rest[1] ? "Z" : rest, "%z", &parts);
    if (!rest || *rest)
        return -EINVAL;
    long offset = parts.tm_gmtoff;
    *wall_ms = (local ? mktime(&parts) : timegm(&parts) - offset) * 1000 + ms;
    return 0;
}

int signal_parse(const char *text, int *signal)
{
    uint64_t number = 0;
    if (text_to_u64(text, NSIG - 1, &number) == 0 && number > 0) {
        *signal = (int)number;
        return 0;
    }
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int known = 1; known < NSIG; known++) {
        if (sigabbrev_np(known) && strcasecmp(name, sigabbrev_np(known)) == 0) {
            *signal = known;
            return 0;
        }
    }
    return -EINVAL;
}

static struct phrase PRINTF_LIKE(1, 2) phrase(const char *format, ...)
{
    struct phrase result;
    va_list args;
    va_start(args, format);
    vsnprintf(result.text, sizeof(result.text), format, args);
    va_end(args);
    return result;
}

struct phrase integer_format(int64_t value)
{
    struct phrase out;
    snprintf(out.text, sizeof(out.text), "%lld", (long long)value);
    return out;
}

struct phrase size_format(uint64_t bytes)
{
    static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB" };
    size_t power = 0;
    while (power + 1 < ARRAY_SIZE(names) && bytes >> (10 * (power + 1)))
        power++;
    uint64_t unit = UINT64_C(1) << (10 * power);
    uint64_t tenths = bytes / unit * 10 + (bytes % unit * 10 + unit / 2) / unit;
    if (tenths % 10 == 0)
        return phrase("%" PRIu64 " %s", tenths / 10, names[power]);
    return phrase("%" PRIu64 ".%" PRIu64 " %s", tenths / 10, tenths % 10, names[power]);
}

struct phrase duration_format(int64_t ms)
{
    struct phrase result = phrase("%s", ms > 0 ? "" : "0s");
    for (const struct unit *unit = duration_units; unit->names && ms > 0; unit++) {
        int64_t count = ms / (int64_t)unit->factor;
        ms %= (int64_t)unit->factor;
        if (count > 0)
            result = phrase("%s%" PRId64 "%.*s", result.text, count, (int)strcspn(unit->names, " "),
                            unit->names);
    }
    return result;
}

/* By arithmetic, because gmtime() first reads the time zone from disk. Years start in March. */
struct phrase time_format(int64_t wall_ms)
{
    const int64_t day_ms = 86400000;
    int64_t within = (wall_ms % day_ms + day_ms) % day_ms;
    int64_t days = (wall_ms - within) / day_ms + 719468;
    int64_t year = (400 * days + 591) / 146097;
    days -= 365 * year + year / 4 - year / 100 + year / 400;
    if (days < 0) {
        days += 365 + (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
        year--;
    }
    int month = (int)(5 * days + 2) / 153;
    int day = (int)days - (153 * month + 2) / 5 + 1;
    int clock = (int)within;
    return phrase("%04d-%02d-%02dT%02d:%02d:%02d.%03dZ", (int)year + (month >= 10),
                  (month + 2) % 12 + 1, day, clock / 3600000, clock / 60000 % 60, clock / 1000 % 60,
                  clock % 1000);
}

struct phrase signal_format(int signal)
{
    const char *name = sigabbrev_np(signal);
    return name ? phrase("SIG%s", name) : phrase("signal %d", signal);
}
