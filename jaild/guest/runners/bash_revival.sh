# Some failures end bash whatever its traps do, such as an unset variable under `set -u`. The EXIT trap then writes the
# shell's state down, and the same process starts bash again from that.

__jaild_streams=$(command -p readlink /proc/$$/fd/{250,251,252})

__jaild_on_exit() {
    if [[ $BASHPID == "$$" && $__jaild_cell && $1 != 0 && ! $__jaild_leaving ]]; then
        __jaild_relax
        builtin trap - DEBUG RETURN ERR
        [[ ! $(builtin jobs -p) ]] || __jaild_note 'After this failure, `jobs` and `wait` no longer know the' \
            'background processes. They still run, and `kill` takes their pids.'
        __jaild_result=${__jaild_stopped:-$1}
        __jaild_describe >|"$__jaild_folder/.state"
        __jaild_reopen
    fi
    return "$1"
}

__jaild_describe() {
    builtin shopt -p extglob # functions may need it to be parsed
    builtin compgen -A function | while IFS= builtin read -r __jaild_name; do
        [[ $__jaild_name == @(__jaild_*|trap|exit) ]] || builtin declare -pf -- "$__jaild_name"
    done
    builtin alias -p
    __jaild_variables
    builtin trap -p 1 {3..31} # INT's handler is among the variables
    for ((__jaild_round = ${#DIRSTACK[@]} - 1; __jaild_round > 0; __jaild_round--)); do
        builtin printf 'builtin pushd -n %q >/dev/null\n' "${DIRSTACK[__jaild_round]}"
    done
    builtin shopt -p
    builtin set +o
}

# Each round uncovers the variables that a function's locals hid, so the global value is written last.
__jaild_variables() (
    for __jaild_round in "${FUNCNAME[@]}"; do
        builtin mapfile -t __jaild_names < <(builtin compgen -v)
        for __jaild_name in "${__jaild_names[@]}"; do
            case $__jaild_name in
                BASH* | SHELLOPTS | FUNCNAME | LINENO | *RANDOM | EPOCH* | PIPESTATUS | GROUPS | DIRSTACK | _) ;;
                __jaild_name* | __jaild_round | __jaild_job) ;;
                *)
                    builtin declare -p "$__jaild_name"
                    [[ ! -R $__jaild_name ]] || builtin unset -n "$__jaild_name"
                    builtin unset -v "$__jaild_name"
            esac
        done
    done
)

# While a cell runs, the context's descriptors are known to bash alone, under numbers of its choice.
__jaild_reopen() {
    local link target found=() stream
    builtin mapfile -t found <<<"$__jaild_streams"
    builtin set +f
    for link in /proc/$$/fd/*; do
        target=$(command -p readlink "$link")
        for stream in 0 1 2; do
            [[ $target != "${found[stream]}" ]] || found[stream]=${link##*/}
        done
    done
    exec -c /bin/bash /jaild/bash_context.sh "$__jaild_folder/.state" <&"${found[0]}" >&"${found[1]}" 2>&"${found[2]}"
}
