#include "grammar.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FILE (16 << 20)
#define SPACE " \t\r\v\f"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool take_number(char **text, uint64_t *number) {
    size_t digits = strspn(*text, "0123456789");
    if (digits == 0 || digits > 18) return false;
    *number = strtoull(*text, text, 10);
    return true;
}

static const char *parse_range(char *text, struct term *term) {
    const char *expected = "'#' must be followed by N, N-M or N-";
    if (!take_number(&text, &term->first)) return expected;
    term->last = term->first;
    if (*text == '-') {
        term->last = UINT64_MAX;
        if (*++text && !take_number(&text, &term->last)) return expected;
    }
    if (*text) return expected;
    if (term->first == 0) return "launches count from 1";
    return term->first <= term->last ? NULL : "the range ends before it starts";
}

static const char *parse_hash(const char *text, struct term *term) {
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    if (text[digits] || digits == 0 || digits >= sizeof term->hash)
        return "'/' must be followed by up to 16 hex digits of a code object's hash (for a list in a file, write "
               "@FILE)";
    for (size_t i = 0; i < digits; i++) term->hash[i] = tolower(text[i]);
    return NULL;
}

static const char *check_glob(const char *glob) {
    if (!*glob) return "the kernel's name is missing ('*' is any kernel)";
    if (strpbrk(glob, SPACE "(<:=\"'")) return "kernels go by their mangled names: try *NAME*";
    for (const char *open = glob; (open = strchr(open, '[')); open++)
        if (!strchr(open, ']')) return "'[' is never closed";
    return NULL;
}

/* Cuts `text` into its parts. */
static const char *parse_term(char *text, struct term *term) {
    const char *error = NULL;
    if (!strncmp(text, "rank=", 5)) {
        uint64_t rank;
        text += 5;
        if (!take_number(&text, &rank) || *text++ != ':') return "'rank=' must be followed by a number and ':'";
        term->rank = rank;
    }
    if (*text == '@') return "@FILE must stand alone, and not in a file";
    char *range = strchr(text, '#');
    if (range && (error = parse_range(range + 1, term))) return error;
    if (range == text) return NULL;
    if (range) *range = '\0';
    char *hash = strchr(text, '/');
    if (hash && (error = parse_hash(hash + 1, term))) return error;
    if (hash) *hash = '\0';
    term->glob = text;
    term->literal = !strpbrk(text, "*?[\\");
    return check_glob(text);
}

static const char *add_term(const char *text, struct selector *selector) {
    if (selector->count == selector->capacity) {
        struct term *terms = realloc(selector->terms, (2 * selector->capacity + 8) * sizeof *terms);
        if (!terms) return strerror(ENOMEM);
        selector->terms = terms;
        selector->capacity = 2 * selector->capacity + 8;
    }
    size_t size = strlen(text) + 1;
    char *copies = malloc(2 * size); /* one to show and one to cut */
    if (!copies) return strerror(ENOMEM);
    struct term *term = &selector->terms[selector->count++];
    *term = (struct term){.text = memcpy(copies, text, size), .rank = -1, .first = 1, .last = UINT64_MAX};
    return parse_term(memcpy(copies + size, text, size), term);
}

/* One read to the end, so that a pipe will do. */
static const char *read_list(const char *path, char *text) {
    FILE *file = fopen(path, "re");
    if (!file) return strerror(errno);
    size_t size = fread(text, 1, LARGEST_FILE + 1, file);
    int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error) return strerror(error);
    if (size > LARGEST_FILE) return "the file is over 16 MiB";
    text[size] = '\0';
    return strlen(text) == size ? NULL : "the file is not UTF-8 text";
}

static const char *blame(const char *term, const char *cause) {
    static __thread char message[256];
    if (!cause) return NULL;
    snprintf(message, sizeof message, "'%.100s%s': %s", term, strlen(term) > 100 ? "..." : "", cause);
    return message;
}

static const char *parse_list(char *list, struct selector *selector, bool in_file);

static const char *add_file(const char *term, struct selector *selector) {
    char *text = malloc(LARGEST_FILE + 1);
    const char *error = blame(term, text ? read_list(term + 1, text) : strerror(ENOMEM));
    if (!error) error = parse_list(text, selector, true);
    free(text);
    return error;
}

static const char *parse_list(char *list, struct selector *selector, bool in_file) {
    const char *error = NULL;
    for (char *term; !error && (term = strsep(&list, ",\n"));) {
        if (!strncmp(term, BYTE_ORDER_MARK, 3)) term += 3;
        term += strspn(term, SPACE);
        for (char *end = term + strlen(term); end > term && strchr(SPACE, end[-1]);) *--end = '\0';
        if (*term == '@' && !in_file) error = add_file(term, selector);
        else if (*term) error = blame(term, add_term(term, selector));
    }
    return error;
}

const char *selector_parse(const char *text, struct selector *selector) {
    char *list = strdup(text);
    const char *error = list ? parse_list(list, selector, false) : strerror(ENOMEM);
    free(list);
    return error;
}

void selector_clear(struct selector *selector) {
    for (size_t i = 0; i < selector->count; i++) free(selector->terms[i].text);
    free(selector->terms);
    *selector = (struct selector){0};
}

/* For the command line, which checks a selector before it starts anything. */
EXPORT const char *gpudiag_selector_error(const char *text) {
    struct selector selector = {0};
    const char *error = selector_parse(text, &selector);
    selector_clear(&selector);
    return error;
}
