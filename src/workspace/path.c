#include "workspace/path.h"

#include "base/memory.h"

/* Names are short, and a call to strcspn() costs more than this. */
static size_t first_name_length(const char *path)
{
    size_t length = 0;
    while (path[length] != '\0' && path[length] != '/')
        length++;
    return length;
}

/* Returns the number of components, or -1 if one of them is not a name. */
static int count_names(const char *path)
{
    for (int depth = 1;; depth++) {
        size_t length = first_name_length(path);
        if (length == 0 || length > NAME_MAX || (length <= 2 && path[0] == '.' && path[length - 1] == '.'))
            return -1;
        if (path[length] == '\0')
            return depth;
        path += length + 1;
    }
}

bool path_is_valid(const char *path)
{
    if (strlen(path) > PATH_MAX_LENGTH)
        return false;
    int depth = count_names(path);
    return depth > 0 && depth <= PATH_MAX_DEPTH;
}

bool path_has_room_below(const char *path)
{
    return strlen(path) + 1 + NAME_MAX <= PATH_MAX_LENGTH && count_names(path) < PATH_MAX_DEPTH;
}

static int rank(char byte)
{
    if (byte == '\0')
        return 0;
    return byte == '/' ? 1 : (unsigned char)byte + 1;
}

int path_compare(const char *a, const char *b)
{
    while (*a && *a == *b) {
        a++;
        b++;
    }
    return rank(*a) - rank(*b);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return text_copy_part(path, slash ? (size_t)(slash - path) : 0);
}

char *path_join(const char *directory, const char *name)
{
    /* It is called for every file, and printf takes a thousand instructions. */
    char *path = memory_new(strlen(directory) + 1 + strlen(name) + 1, 1);
    char *end = stpcpy(path, directory);
    if (directory[0] && name[0])
        *end++ = '/';
    (void)stpcpy(end, name);
    return path;
}

const char *path_below(const char *path, const char *directory)
{
    const char *rest = text_after(path, directory);
    if (!rest || directory[0] == '\0' || rest[0] == '\0')
        return rest;
    return rest[0] == '/' ? rest + 1 : NULL;
}

bool path_seems_inside_git(const char *path)
{
    return strstr(path, ".git/") != NULL;
}

bool path_is_staged(const char *name)
{
    const char *digits = text_after(name, STAGED_PREFIX);
    return digits && strlen(digits) == 24 && strspn(digits, "0123456789abcdef") == 24;
}

const char *path_list_innermost(const TextList *directories, const char *path)
{
    const char *innermost = NULL;
    for (size_t i = 0; i < directories->count; i++) {
        const char *directory = directories->items[i];
        if (path_below(path, directory) && (!innermost || strlen(directory) > strlen(innermost)))
            innermost = directory;
    }
    return innermost;
}

static bool is_invisible(uint32_t point)
{
    return point == 0xad || point == 0x34f || point == 0x61c || (point >= 0x180b && point <= 0x180f) ||
           (point >= 0x200b && point <= 0x200f) || (point >= 0x202a && point <= 0x202e) ||
           (point >= 0x2060 && point <= 0x206f) || (point >= 0xfe00 && point <= 0xfe0f) || point == 0xfeff ||
           (point >= 0xe0000 && point <= 0xe0fff);
}

/* Returns what a character folds to, if that is plain ASCII and no longer than the character. */
static const char *ascii_fold(uint32_t point)
{
    static const struct {
        uint32_t point;
        const char *text;
    } folds[] = {
        {0xdf, "ss"},   {0x131, "i"},   {0x17f, "s"},   {0x1e9e, "ss"}, {0x212a, "k"},
        {0xfb01, "fi"}, {0xfb02, "fl"}, {0xfb05, "st"}, {0xfb06, "st"},
    };
    for (size_t i = 0; point > 0x7f && i < COUNT_OF(folds); i++)
        if (folds[i].point == point)
            return folds[i].text;
    return is_invisible(point) ? "" : NULL;
}

/* Returns the length of the folded name, which is at most @length. */
static size_t fold_name(char *out, const char *name, size_t length)
{
    size_t used = 0;
    for (size_t i = 0; i < length && name[i] != ':';) {
        uint32_t point = 0;
        size_t width = (uint8_t)name[i] < 0x80 ? 1 : text_character(name + i, length - i, &point);
        const char *plain = width > 1 ? ascii_fold(point) : NULL;
        if (plain) {
            while (*plain)
                out[used++] = *plain++;
            i += width;
        } else {
            char byte = name[i++];
            out[used++] = (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
        }
    }
    while (used > 0 && (out[used - 1] == '.' || out[used - 1] == ' '))
        used--;
    if (used == 5 && memcmp(out, "git~1", 5) == 0) {
        memmove(out + 1, out, 3);
        out[0] = '.';
        return 4;
    }
    return used;
}

char *path_fold(const char *path)
{
    char *folded = text_copy(path);
    for (size_t used = 0;;) {
        size_t length = first_name_length(path);
        used += fold_name(folded + used, path, length);
        folded[used++] = path[length];
        if (path[length] == '\0')
            return folded;
        path += length + 1;
    }
}

static int compare_items(const void *a, const void *b)
{
    return path_compare(*(char *const *)a, *(char *const *)b);
}

void path_list_sort(TextList *paths)
{
    if (paths->count > 1)
        qsort(paths->items, paths->count, sizeof *paths->items, compare_items);
}

size_t path_list_seek(const TextList *paths, const char *path)
{
    size_t low = 0;
    for (size_t high = paths->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (path_compare(paths->items[middle], path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool path_list_contains(const TextList *paths, const char *path)
{
    size_t position = path_list_seek(paths, path);
    return position < paths->count && text_equal(paths->items[position], path);
}

void path_list_encode(const TextList *list, Buffer *out)
{
    buffer_add_u32(out, (uint32_t)list->count);
    for (size_t i = 0; i < list->count; i++)
        buffer_add_string(out, list->items[i]);
}

void path_list_decode(Reader *reader, TextList *list)
{
    for (uint32_t left = reader_u32(reader); left > 0 && !reader->failed; left--)
        text_list_add(list, reader_string(reader));
}
