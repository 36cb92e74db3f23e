function __cloche_offers
    set -l words (commandline -opc)
    set -l partial (commandline -ct)
    set -g __cloche_offered ($words[1] __complete $words[2..] "$partial" 2>/dev/null)
    set -q __cloche_offered[1]
end
complete -c cloche -f -n __cloche_offers -a '$__cloche_offered'
