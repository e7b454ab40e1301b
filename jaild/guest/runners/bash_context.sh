# A live bash: sources each cell in this one shell.
# A line with a cell's path arrives on descriptor 3, and is answered by a line with its exit code. In a
# sandbox, where several share a jail, JAILD_CONTEXT names this one's folder.

if (($#)); then exec 250<&0 </dev/null; else exec 250<&3 3<&-; fi # an argument is the state to start again from
exec 251>&1 252>&2
__jaild_folder=${JAILD_CONTEXT:-/code} __jaild_returned=''
[[ ! ${JAILD_CONTEXT-} ]] || exec 4>&-
(($# == 0)) || __jaild_folder=${1%/*}
unset JAILD_CONTEXT
shopt -s expand_aliases
set -o errtrace
__jaild_cell='' __jaild_result='' __jaild_stopped='' __jaild_failed='' __jaild_errexit='' __jaild_job=''
source /jaild/bash_traps.sh
source /jaild/bash_revival.sh

__jaild_note() {
    local IFS=' '
    builtin echo "$*" >>"$__jaild_folder/.notes"
}

# Leaves the cell, however deep in functions it is, and keeps the shell. With extdebug, a DEBUG trap that gives 2
# makes the function or file that is running return.
__jaild_stop() {
    [[ $__jaild_cell && $BASHPID == "$$" ]] || return 0
    __jaild_stopped=${__jaild_stopped:-$1}
    __jaild_relax
    builtin shopt -s extdebug
    builtin trap '{ __jaild_unwind; } 2>/dev/null' DEBUG
}

__jaild_unwind() {
    [[ ${BASH_SOURCE[1]} == /jaild/* ]] || return 2
}

# `set -e` is for the cells, and comes back with the next.
__jaild_relax() {
    [[ $- != *e* ]] || __jaild_errexit=1
    builtin set +e
}

__jaild_enter() {
    [[ ! -L /code/.directory ]] || builtin cd -P /code/.directory
    __jaild_cell=$1 __jaild_result=''
    [[ ! $__jaild_errexit ]] || builtin set -e
    __jaild_errexit=''
    __jaild_lend_functrace
    [[ $- != *a* ]] || builtin export -n "${!__jaild_@}"
}

__jaild_leave() {
    __jaild_result=${__jaild_stopped:-$1} __jaild_cell=''
    __jaild_relax
    __jaild_return_functrace
    if [[ $__jaild_stopped ]]; then
        __jaild_stopped=''
        __jaild_arm DEBUG
        builtin shopt -u extdebug
        [[ ! $__jaild_errtrace ]] || builtin set -o errtrace
    fi
    __jaild_handling=''
}

# For one cell. __jaild_returned gets the commands that put back what they replace.
__jaild_lend_variables() {
    local __jaild_pair __jaild_name
    while IFS= builtin read -r -d '' __jaild_pair; do
        __jaild_name=${__jaild_pair%%=*}
        if [[ ! $__jaild_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]]; then
            __jaild_note "Bash cannot hold a variable named ${__jaild_name@Q}, so it was not set. Rename it."
            continue
        fi
        __jaild_returned+="builtin unset -v $__jaild_name;"
        if [[ -v $__jaild_name ]]; then
            __jaild_returned+="$__jaild_name=${!__jaild_name@Q};"
            [[ ${!__jaild_name@a} != *x* ]] || __jaild_returned+="builtin export $__jaild_name;"
        fi
        builtin export -- "$__jaild_pair"
    done
}

__jaild_answer() {
    builtin eval "$__jaild_returned"
    __jaild_returned=''
    [[ ${!-} == "$__jaild_job" || $__jaild_folder != /code ]] || __jaild_await_background
    __jaild_job=${!-}
    builtin echo "$__jaild_result" >&250
}

# A helper such as `>(tee log)` ends just after the cell, and what it prints belongs to this call.
__jaild_await_background() {
    local _
    for _ in {1..10}; do
        builtin kill -0 "$!" || return 0
        command -p sleep 0.01
    done
    __jaild_note 'A background process is still running. What it prints comes with later calls to this context;' \
        'use `wait`, or start_job for a server.'
}

__jaild_next() {
    local status=$? line
    [[ ! $__jaild_cell ]] || __jaild_leave "$status" # a stray `continue` or `break` came here
    if [[ $__jaild_interrupted && ${__jaild_traps[INT]-} ]]; then # a handler runs as one more cell
        __jaild_write_handler INT "$__jaild_result"
        line=$__jaild_folder/.trap-INT
    elif [[ $__jaild_failed && ${__jaild_traps[EXIT]-} ]]; then # any other shell would have exited here
        __jaild_write_handler EXIT "$__jaild_result"
        builtin unset '__jaild_traps[EXIT]'
        line=$__jaild_folder/.trap-EXIT
    else
        [[ ! $__jaild_result ]] || __jaild_answer
        __jaild_failed=''
        IFS= TMOUT='' builtin read -r -u 250 line || builtin exit
        [[ ! -s $__jaild_folder/variables ]] || __jaild_lend_variables <"$__jaild_folder/variables"
    fi
    __jaild_interrupted=''
    __jaild_enter "$line"
}

# The cell's standard error is descriptor 253 here, unless the cell closed it.
__jaild_check_streams() {
    [[ /dev/fd/1 -ef /dev/fd/251 && /dev/fd/253 -ef /dev/fd/252 ]] || __jaild_note 'The redirection by `exec` ended' \
        'with this call, so that later output is not lost. Repeat it where you need it.'
}

declare -ft __jaild_next __jaild_leave # or bash would put the DEBUG trap back when they return
{
    if (($#)); then
        builtin source "$1"
        __jaild_failed=1
        __jaild_leave "$__jaild_result"
        builtin set --
    fi
    __jaild_arm EXIT ERR INT DEBUG RETURN
} 2>/dev/null

# The answer is sent from the loop's condition, which a stray `continue` cannot skip; a `break` meets the outer one.
while { ((1)); } 2>/dev/null; do
    while { __jaild_next; } 2>/dev/null; do
        {
            builtin source "$__jaild_cell" <"$__jaild_folder/stdin" 250<&- 251>&- 252>&-
            { __jaild_leave $?; } 2>/dev/null
            { __jaild_check_streams; } 253>&2 2>/dev/null || { __jaild_check_streams; } 2>/dev/null
        } >&251 2>&252
    done
done
