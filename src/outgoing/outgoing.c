#include "outgoing/outgoing.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool outgoing_add_header(struct curl_slist **list, const char *format, ...)
{
    char *made = NULL;
    va_list values;
    va_start(values, format);
    auto_free char *line = vasprintf(&made, format, values) < 0 ? NULL : made;
    va_end(values);
    if (!line)
        return false;
    line[strcspn(line, "\r\n")] = '\0';
    struct curl_slist *longer = curl_slist_append(*list, line);
    *list = longer ? longer : *list;
    return longer;
}

void outgoing_set_route(CURL *easy, bool local)
{
    const char *authorities = getenv("SSL_CERT_FILE");
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    if (local)
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
    if (authorities && *authorities)
        curl_easy_setopt(easy, CURLOPT_CAINFO, authorities);
}
