# A context needs the EXIT, ERR and INT traps for itself, and its own commands must not set off DEBUG and RETURN.
# So `trap` is a function, which keeps a script's handlers for these five and installs each together with ours.
# Ours are wrapped in `{ ...; } 2>/dev/null` to stay out of the trace of `set -x`.

declare -A __jaild_traps=() __jaild_status=()
__jaild_errtrace=1 __jaild_lent='' __jaild_handling='' __jaild_leaving='' __jaild_interrupted=''

trap() { { __jaild_trap "$@"; } 253>&2 2>/dev/null; }

__jaild_trap() {
    local name handler=- status=0
    case ${1--p} in
        -p) __jaild_list "${@:2}" 2>&253; return ;;
        --) shift ;;
        -?*) builtin trap "$@" 2>&253; return ;;
    esac
    if (($# > 1)) && [[ $1 != +([0-9]) ]]; then
        handler=$1
        shift
    fi
    for name; do
        __jaild_canonical
        if [[ $name != @(EXIT|ERR|INT|DEBUG|RETURN) ]]; then
            builtin trap -- "$handler" "$name" 2>&253 || status=1
            continue
        fi
        __jaild_traps[$name]=$handler
        [[ $handler != - ]] || builtin unset "__jaild_traps[$name]"
        [[ $name != ERR ]] || __jaild_choose_errtrace
        [[ $name != EXIT || $handler == - || $BASHPID != "$$" ]] || __jaild_note 'This shell outlives the call, so its' \
            'EXIT trap runs only at `exit` or when `set -e` stops a call. To run it when the script ends, put the' \
            'script in ( ).'
        __jaild_arm "$name"
    done
    return $status
}

__jaild_canonical() {
    case ${name^^} in
        0 | EXIT | SIGEXIT) name=EXIT ;;
        2 | INT | SIGINT) name=INT ;;
        ERR | DEBUG | RETURN) name=${name^^} ;;
    esac
}

__jaild_list() {
    local name
    (($#)) || builtin set -- EXIT {1..31} DEBUG ERR RETURN
    for name; do
        __jaild_canonical
        if [[ $name != @(EXIT|ERR|INT|DEBUG|RETURN) ]]; then
            builtin trap -p "$name"
        elif [[ ${__jaild_traps[$name]+set} ]]; then
            builtin printf 'trap -- %s %s\n' "${__jaild_traps[$name]@Q}" "${name/INT/SIGINT}"
        fi
    done
}

# Our ERR trap wants errtrace, but a script's handler must reach into functions only if the script asked for that.
__jaild_choose_errtrace() {
    local asks='\bset\b[^;#]* -([a-zA-Z]*E|[a-zA-Z]*o errtrace)'
    if [[ ${__jaild_traps[ERR]-} ]] && ! command -p grep -qsE "$asks" "$__jaild_folder"/main*.sh "${BASH_SOURCE[3]}"; then
        __jaild_errtrace=''
        builtin set +o errtrace
    else
        __jaild_errtrace=1
        builtin set -o errtrace
    fi
}

# A handler starts on its trap's first line, which keeps its $LINENO right.
__jaild_arm() {
    local name theirs text
    for name; do
        theirs="if { __jaild_due $name \$?; } 2>/dev/null; then { __jaild_resume && :; } 2>/dev/null; "
        theirs+="${__jaild_traps[$name]-}"$'\nfi'
        [[ ${__jaild_traps[$name]-} ]] || theirs="{ __jaild_due $name \$? || :; } 2>/dev/null"
        case $name in
            EXIT) text="{ __jaild_on_exit \$? && :; } 2>/dev/null; $theirs" ;;
            ERR) text="$theirs; { __jaild_on_ERR; } 2>/dev/null" ;;
            INT) text="{ __jaild_on_INT \$?; } ${__jaild_traps[INT]:+253>&2} 2>/dev/null" ;;
            *) text=$theirs ;;
        esac
        if [[ $name == INT && ($BASHPID != "$$" || ! ${__jaild_traps[INT]-unset}) ]]; then
            text=${__jaild_traps[INT]--}
        elif [[ ! ${__jaild_traps[$name]-} && ($name == @(DEBUG|RETURN) || $BASHPID != "$$") ]]; then
            text=-
        fi
        builtin trap -- "$text" "$name"
    done
}

# NAME STATUS: whether the script's handler should run now.
__jaild_due() {
    [[ $1 == EXIT || ${BASH_SOURCE[1]} != /jaild/* && ! $__jaild_stopped ]] || return 1
    __jaild_return_functrace
    __jaild_status[$1]=$2 __jaild_status[last]=$2
    [[ $1 != ERR || ! ${__jaild_traps[$1]-} ]] || __jaild_handling=1
}

# A sourced file inherits the DEBUG trap only under functrace, so that is on until the cell's first command.
__jaild_lend_functrace() {
    [[ ${__jaild_traps[DEBUG]-} && $- != *T* ]] || return 0
    __jaild_lent=1
    builtin set -T
}

__jaild_return_functrace() {
    [[ ! $__jaild_lent ]] || builtin set +T
    __jaild_lent=''
}

# Gives a handler the $? that it expects.
__jaild_resume() {
    return "${1-${__jaild_status[last]}}"
}

# NAME STATUS: makes a handler a file to source, which keeps the status unless it exits.
__jaild_write_handler() {
    local resume="{ __jaild_resume $2 && :; } 2>/dev/null"
    builtin printf '%s\n' "$resume; ${__jaild_traps[$1]}" "$resume" >|"$__jaild_folder/.trap-$1"
    __jaild_handling=1
}

exit() {
    { builtin set -- "${1-$?}" && __jaild_before_exit "$1"; } 2>/dev/null || builtin exit "$1"
}

# In a handler, `exit` means that the script is over, and not that its author is done with the shell.
__jaild_before_exit() {
    [[ $__jaild_handling && $BASHPID == "$$" ]] || { __jaild_leaving=1 && return 1; }
    __jaild_fail "$1"
}

__jaild_fail() {
    __jaild_failed=1
    __jaild_stop "$1"
}

__jaild_on_ERR() {
    [[ $BASHPID == "$$" && $__jaild_cell ]] || return 0
    if [[ ${BASH_SOURCE[1]} == /jaild/bash_context.sh ]]; then # the status of the cell as a whole
        __jaild_relax
    elif [[ ${BASH_SOURCE[1]} != /jaild/* ]]; then
        [[ $__jaild_cell == "$__jaild_folder"/.trap-* ]] || __jaild_handling=''
        [[ $- != *e* ]] || __jaild_fail "${__jaild_status[ERR]}"
    fi
}

# A script that handles its own `kill -INT` goes on. Any other interrupt ends the cell, and only then is handled: bash
# crashes if it unwinds from a trap that interrupted its wait for a command.
__jaild_on_INT() {
    [[ $__jaild_cell && ! $__jaild_stopped ]] || return 0
    if [[ ${__jaild_traps[INT]-} && $BASH_COMMAND == kill\ * ]]; then
        __jaild_write_handler INT "$1"
        builtin source "$__jaild_folder/.trap-INT" 2>&253 253>&- || :
        __jaild_handling=''
    else
        [[ $__jaild_cell == "$__jaild_folder"/.trap-* ]] || __jaild_interrupted=1
        __jaild_stop 130
    fi
}

# Or bash would put the DEBUG and RETURN traps back when they return.
declare -ft trap __jaild_trap __jaild_arm
