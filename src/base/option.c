#include "base/option.h"

#include "base/text.h"

static int refuse_unknown(const char *command, const char *word, const struct option *options, Error *err)
{
    AUTO(text_list_done) TextList names = {0};
    for (; options->name; options++)
        text_list_add_format(&names, "--%s", options->name);
    AUTO_FREE char *name = text_copy_part(word, strcspn(word, "="));
    if (text_list_contains(&names, name))
        return error_set(err, -EINVAL, "%s takes no value", name);
    const char *likely =
        names.items && name[1] == '-' ? text_closest(name, (const char *const *)names.items) : NULL;
    if (likely)
        return error_set(err, -EINVAL, "%s has no option %s (did you mean %s?)", command, name, likely);
    return error_set(err, -EINVAL, "%s has no option %s (see cordon %s --help)", command, name, command);
}

int arguments_next(int argc, char **argv, const char *letters, const struct option *options, Error *err)
{
    int index = -1;
    const int first = optind;
    opterr = 0;
    int option = getopt_long(argc, argv, letters, options, &index);
    if (option == -1)
        return 0;
    if (option == ':')
        return error_set(err, -EINVAL, "%s needs a value", argv[optind - 1]);
    /* For --json=x too, optopt is set: to what stands for --json, which may be a letter. */
    const bool has_value = text_after(argv[optind - 1], "--") && strchr(argv[optind - 1], '=');
    if (option == '?' && optopt > 0 && optopt < 128 && !strchr(letters, optopt) &&
        !(has_value && optind > first))
        return refuse_unknown(argv[0], (const char[]){'-', (char)optopt, '\0'}, options, err);

    const bool is_apart = optarg && optarg == argv[optind - 1];
    const char *word = argv[optind - (is_apart ? 2 : 1)];
    if (option == '?' || (index >= 0 && strcspn(word, "=") != 2 + strlen(options[index].name)))
        return refuse_unknown(argv[0], word, options, err);
    /* As when a script's variable is empty. The option that was taken for the value would be lost. */
    if (is_apart && text_after(optarg, "--"))
        return error_set(err, -EINVAL, "%s needs a value before %.*s", word, (int)strcspn(optarg, "="),
                         optarg);
    return option;
}
