/* What an operator sets through the environment. */
#include "model/setting.h"

#include "model/units.h"

int setting_read(const char *variable, int64_t *value, struct cloche_error *err)
{
    const char *text = getenv(variable);
    if (text && *text && size_parse(text, 1, value) < 0)
        return error_say(err, -EINVAL, "%s is '%s'; set it to an amount such as 500m or 20g",
                         variable, text);
    return 0;
}
