use super::Language;

pub(super) const FRENCH: Language = Language {
    words: &[
        // Stems of regular verbs.
        (
            "probe",
            "(?:re)?cherch (?:re)?vérifi consult regard examin inspect (?:re)?lanc (?:re)?lanç
             (?:ré)?exécut test interrog récup[éè]r télécharg explor analys list (?:re)?calcul réessa[iy]
             install redémarr jett? décompress import clon affich inspect contrôl mesur compt compar trac
             identifi localis pars nettoy filtr tri fusionn",
        ),
        ("work", "ajout utilis appell? charg remplac envo[iy] converti pass"),
        (
            "change",
            "(?:re)?cré corrig modifi supprim appliqu (?:re|ré)?g[ée]n[éè]r (?:re)?compil essa[iy] enregistr renomm
             réserv annul déplo[iy] configur déplac copi sauvegard restaur implément refactoris",
        ),
        ("act", "{probe} {work} {change}"),
        ("object", "(?:(?:le|la|les|vous|te|lui|en|y)_|[lmt]')*"),
        (
            "adverb",
            "donc maintenant d'abord ensuite aussi alors juste rapidement plutôt simplement également",
        ),
        ("thing", "(?:l[ea]s?|une?|des|du|ce|cet|cette|ces|cela|ça|chaque)\\b l' §"),
        ("will", "je_vais laisse[z]?-moi permet(?:s|tez)-moi_d[e'] je_m'apprête_à"),
        (
            "now",
            "maintenant d'abord tout_de_suite immédiatement à_présent de_ce_pas à_nouveau instant ensuite
             rapide(?:ment)? sur-le-champ outil",
        ),
        (
            "speak",
            "savoir expliquer préciser clarifier résumer reformuler dire répondre être rester supposer
             partir_du laisser garder retenir tenir attendre aider donner montrer présenter guider avouer
             éviter arrêter refuser décliner bien mal très mieux faire_de_mon noter considérer souvenir
             prendre_un_exemple",
        ),
    ],
    intent: &[
        r"\b{will} ?(?:{adverb} )*(?:{object}(?:{act}er|lire|ouvrir|voir|écrire|commencer|procéder)\b|(?:l[ea]s? |l')\w|\w+ (?:à |sur |dans )?{thing})",
        r"\b{will} [^,;.]{1,80} (?:et|puis) {object}{act}er\b",
        r"\b(?:je dois|il me faut|il me reste à|j'ai besoin d[e']|nous allons|on va|il faut que je) ?(?:{adverb} )*{object}(?:{probe}er?|lire|ouvrir|voir|comprendre)\b",
        r"\b(?:je dois|nous allons|on va) (?:{adverb} )+{object}(?:{act}er|écrire|mettre)\b",
        r"\bj(?:e |'){object}(?:{act}er|fer|lir|ouvrir|écrir|mettr|commencer)ai\b",
        r"\bj(?:e |'){object}(?:{probe}e|{change}e|convertis|ouvre|lis|refais|fais une recherche)\b",
        r"\b{now}\b.*\bj(?:e |'){object}(?:{work}e|écris|mets|fais)\b",
        r"\bj(?:e |'){object}(?:{work}e|écris|mets|fais)\b.*\b{now}\b",
        r"\bje (?:commence par|m'en occupe|m'en charge|m'y mets|procède|suis en train d)",
        r"\bcommençons par {probe}er",
        r"(?:^|[,;] )(?:{probe}e?ons|voyons (?:si|ce)|ouvrons|lisons)\b",
        r"^(?:recherche|vérification|exécution|téléchargement|calcul|analyse|lecture)\b.*\ben cours\.*$",
        r"^un (?:instant|moment)(?:,? s'il (?:vous|te) plaît)?[ .!]*$",
        r"^passons (?:maintenant )?(?:à|au|aux)\b",
    ],
    talk: &[
        r"\bje vais (?:{adverb} |devoir |essayer d[e'] ?)*(?:me )?{object}{speak}\b",
        r"\b{will} ?{object}{speak}\b",
        r"\bje ferai de mon\b|\bje (?:vous |te |t')\w+rai\b|\bje vais pas\b",
        r"\bj'essa[iy]e(?:rai)? d[e'] ?(?:ne\b|{object}{speak}\b)|\bje vais aller droit\b",
    ],
    not_now: &[
        r"(?:^|[,;] |\b(?:et|mais) )(?:si|s'il y|quand|lorsque|dès que|une fois|au cas)\b",
        r"\b(?:si|quand|lorsque|dès que|une fois que) (?:vous|tu|j'aurai|besoin|nécessaire)\b",
        r"\bavec (?:votre|ton) accord",
        r"\b(?:désormais|dorénavant|à l'avenir|à partir de maintenant|prochaine fois|toujours|plus tard)\b",
        r"\b(?:ce qui (?:donne|fait)|résultat est|on obtient) [0-9]",
        r"\b(?:prochaine? (?:chapitre|section|leçon))",
        r"\b(?:ici|parce que|dans cet exemple|concis|bref|mes réponses)\b|^\w+ez\b.*\b(?:puis|et|ensuite) j",
    ],
    request: &[
        r"\b(?:dis|dites|envoie|envoyez|donne|donnez|indique|indiquez|montre|montrez|fais|faites|préviens|prévenez)(?:-le)?-moi\b",
        r"\b(?:n'hésite[sz]? pas|j'ai besoin que|(?:pouvez|pourriez)-vous|(?:peux|pourrais)-tu)\b",
        r"\b(?:merci de|veuillez) (?:me |m'|fournir|préciser|confirmer|partager)",
        r"^(?:partagez?|collez?|confirmez?|précisez?)\b",
    ],
    aside: &[
        r"^(?:cela|ça|ceci) (?:peut|devrait|va|prendra|nous|me|permettra)\b",
        r"^(?:veuillez patienter|patientez|c'est parti|commençons|allons-y|je reviens|ensuite|puis)\b",
    ],
    plan: &[
        r"\bmon plan(?: d'action| est le suivant)? ?[:.]?$",
        r"\b(?:ce que|étapes que|comment) je vais (?:faire|suivre|procéder)",
        r"\bje vais(?: procéder.*| faire ceci)? ?:$",
    ],
    quotation: &[r"\b(?:traduction|français|exemples?|phrases?|brouillon|message|dire|dit|écrit)\b.{0,30}:$"],
    recital: &[
        r"\bvoici .*\b(?:brouillon|e-?mail|courriel|message|lettre|réponse|poème|histoire)\b.*:$",
        r"^(?:madame|monsieur|chère?)\b.*,$",
    ],
    run: &[r"\b{will} ?{object}(?:exécuter|lancer)|\bj'exécute"],
    shows_subject: true,
};
