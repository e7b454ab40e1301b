/* sudo for a jail with a writable system. It grants nothing: the jail's one uid already owns every file there.
 * It only makes programs that insist on root believe that they are, with a filter that answers 0 to the calls
 * which ask for an id or change one. It is linked statically, so that it runs in any image. */

#define _GNU_SOURCE
#include <argz.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined __x86_64__
#define ARCH AUDIT_ARCH_X86_64
#elif defined __aarch64__
#define ARCH AUDIT_ARCH_AARCH64
#else
#error "jaild runs on x86-64 and arm64"
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW) /* leaves the call to the jail's own filter */
#define ZERO BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0)
#define FAKE(call) IF(SYS_##call, 0, 1), ZERO
#define FAKE_DEVICES(call, mode) \
    IF(SYS_##call, 0, 6), LOAD(args[mode]), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, S_IFMT), IF(S_IFCHR, 1, 0), \
    IF(S_IFBLK, 0, 1), ZERO, ALLOW

static struct sock_filter filter[] = {
    LOAD(arch), IF(ARCH, 1, 0), ALLOW, LOAD(nr),
    FAKE(getuid), FAKE(geteuid), FAKE(getgid), FAKE(getegid),
    FAKE(setuid), FAKE(setreuid), FAKE(setresuid), FAKE(setfsuid),
    FAKE(setgid), FAKE(setregid), FAKE(setresgid), FAKE(setfsgid),
    FAKE(setgroups), FAKE(capset), FAKE(fchown), FAKE(fchownat), FAKE_DEVICES(mknodat, 2),
#ifdef SYS_chown
    FAKE(chown), FAKE(lchown), FAKE_DEVICES(mknod, 1),
#endif
    ALLOW,
};

/* These send what is installed to the user's home. */
static const char *steering[] = {
    "npm_config_prefix", "NPM_CONFIG_PREFIX", "PYTHONUSERBASE", "PIP_USER", "GEM_HOME", "PERL_MM_OPT", "PERL_MB_OPT",
    "R_LIBS_USER", "BUN_INSTALL_BIN", "DENO_INSTALL_ROOT", "CARGO_INSTALL_ROOT", NULL,
};

static const char usage[] = "usage: sudo [-EHnSbk] [-u USER] [-g GROUP] [-D FOLDER] [-i | -s] [VAR=value] [COMMAND]";

static const struct option options[] = {
    {"askpass", 0, 0, 'A'}, {"background", 0, 0, 'b'}, {"chdir", 1, 0, 'D'}, {"group", 1, 0, 'g'},
    {"help", 0, 0, 'h'}, {"list", 0, 0, 'l'}, {"login", 0, 0, 'i'}, {"non-interactive", 0, 0, 'n'},
    {"preserve-env", 2, 0, 'E'}, {"preserve-groups", 0, 0, 'P'}, {"prompt", 1, 0, 'p'},
    {"remove-timestamp", 0, 0, 'K'}, {"reset-timestamp", 0, 0, 'k'}, {"set-home", 0, 0, 'H'}, {"shell", 0, 0, 's'},
    {"stdin", 0, 0, 'S'}, {"user", 1, 0, 'u'}, {"validate", 0, 0, 'v'}, {"version", 0, 0, 'V'}, {0},
};

static const char *variable(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static void set_number(const char *name, unsigned value) {
    char text[16];
    snprintf(text, sizeof text, "%u", value);
    setenv(name, text, 1);
}

/* Root's PATH has the sbin folders, and nothing from the user's home. */
static void set_path(const char *home) {
    char *path = NULL, *folders = NULL;
    size_t size = 0, all = 0, length = strlen(home);
    argz_add_sep(&folders, &all, variable("PATH", "/bin"), ':');
    argz_add_sep(&folders, &all, "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", ':');
    for (char *folder = folders; folder; folder = argz_next(folders, all, folder)) {
        int skip = strcmp(home, "/root") && !strncmp(folder, home, length) && folder[length] == '/';
        for (char *earlier = path; earlier; earlier = argz_next(path, size, earlier))
            skip |= !strcmp(earlier, folder);
        if (!skip)
            argz_add(&path, &size, folder);
    }
    argz_stringify(path, size, ':');
    setenv("PATH", path, 1);
}

/* As sudo gives words to a shell: all is escaped, except what names a variable. */
static char *joined(char **words) {
    char *line;
    size_t size;
    FILE *out = open_memstream(&line, &size);
    for (; *words; words++) {
        fputc('"', out);
        for (char *each = *words; *each; each++)
            fprintf(out, strchr("\"\\`", *each) || (*each == '$' && each[1] == '(') ? "\\%c" : "%c", *each);
        fputs("\" ", out);
    }
    fclose(out);
    return line;
}

int main(int argc, char **argv) {
    const char *user = "root", *folder = NULL;
    int option, keep_home = 0, set_home = 0, login = 0, shell = 0, background = 0, may_be_idle = 0;
    while ((option = getopt_long(argc, argv, "+AbD:Eg:HhiKklnPp:Ssu:Vv", options, NULL)) != -1)
        switch (option) {
        case 'b': background = 1; break;
        case 'D': folder = optarg; break;
        case 'E': keep_home |= !optarg; break;
        case 'H': set_home = 1; break;
        case 'i': login = shell = set_home = 1; break;
        case 's': shell = 1; break;
        case 'u': user = strcmp(optarg, "#0") ? optarg : "root"; break;
        case 'K': case 'k': case 'v': may_be_idle = 1; break;
        case 'h': puts(usage); return 0;
        case 'l': puts("    (ALL : ALL) NOPASSWD: ALL"); return 0;
        case 'V': puts("jaild's sudo, which shows a program uid 0 and grants no privilege"); return 0;
        case '?': errx(1, "%s", usage);
        } /* the rest are about passwords and groups, and a jail has neither */

    int root = !strcmp(user, "root");
    setenv("SUDO_USER", variable("USER", "user"), 1);
    set_number("SUDO_UID", getuid());
    set_number("SUDO_GID", getgid());
    setenv("USER", user, 1);
    setenv("LOGNAME", user, 1);
    set_path(variable("HOME", "/root"));
    for (const char **name = steering; *name; name++)
        unsetenv(*name);
    if (root && (set_home || !keep_home))
        setenv("HOME", "/root", 1);
    if (root)
        setenv("PIP_NO_CACHE_DIR", "1", 0); /* or pip warns that uid 0 does not own its cache */
    char **command = argv + optind;
    for (; *command && (*command)[strcspn(*command, "=/")] == '=' && **command != '='; command++)
        putenv(*command);

    char *words[] = {access("/bin/bash", X_OK) ? "/bin/sh" : "/bin/bash", "-c", joined(command), NULL};
    if (shell) {
        words[1] = *command ? "-c" : NULL; /* never a login shell: /etc/profile would take this program off PATH */
        command = words;
    }
    if (!*command && !may_be_idle)
        errx(1, "%s", usage);
    if (!*command)
        return 0;
    if (folder ? chdir(folder) : login && root && chdir("/root") && errno != ENOENT)
        err(1, "cannot enter %s", folder ? folder : "/root");

    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (root && getuid() && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        err(1, "cannot show uid 0 in this jail");
    if (background && daemon(1, 1))
        err(1, "cannot go into the background");
    execvp(*command, command);
    if (errno == ENOENT)
        errx(1, "%s: command not found", *command);
    err(1, "%s", *command);
}
